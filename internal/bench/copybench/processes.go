package copybench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// Processes is the back end that is the pools of other processes.
type Processes struct {
	Backend string       // for the rows
	Agent   ferry.Config // of each process
	// Paths returns the Transports, the Encryption and the PeerTimeout of one of a side's processes.
	Paths func(index, count int) (ferry.Config, error)
	// Join finds the other processes, which the user has started. It is given the
	// team's size and settings.
	Join func(context.Context, team.Config) (*team.Team, error)
	// Command, if Join is nil, makes each of them on this host. It must call
	// [ServeChild].
	Command func() *exec.Cmd

	*node
	baselineEnds
	children    team.Children
	team        *team.Team
	peers       []*ferry.Peer
	tinyCopies  []*ferry.Request      // one to each peer
	remotePools map[int]*ferry.Region // by flow
	secondPool  pool                  // for the plain copy
}

func (p *Processes) profile(c *Config) (profile, error) {
	size := c.initiators() + c.targets()
	pr := profile{
		backend: p.Backend, between: fmt.Sprintf("%d processes", size), agent: p.agentFor,
		scatterPool:    1 << 30, // far larger than any cache
		warmupRequests: 1000,
	}
	for _, segment := range []string{c.InitiatorSegment, c.TargetSegment} {
		if segment == hostMemory {
			pr.pools += int64(c.flows())
		}
	}
	if p.Command == nil {
		pr.pools = min(pr.pools, c.mostFlows()) // the others may be elsewhere
	}
	if c.Baseline {
		pr.pools++ // for the plain copy
	}
	return pr, nil
}

func (p *Processes) agentFor(index, count int) (ferry.Config, error) {
	config := p.Agent
	paths, err := p.Paths(index, count)
	config.Transports, config.Encryption, config.PeerTimeout = paths.Transports, paths.Encryption, paths.PeerTimeout
	return config, err
}

func (p *Processes) startTeam(ctx context.Context, c *Config) (_ *team.Team, err error) {
	wanted := team.Config{Size: c.initiators() + c.targets(), Settings: c.commonSettings()}
	if p.Join != nil {
		p.team, err = p.Join(ctx, wanted)
	} else {
		p.team, err = p.startChildren(ctx, c, wanted)
	}
	if err == nil && p.socket != nil {
		context.AfterFunc(p.team.Context(), func() { _ = p.socket.Close() })
	}
	return p.team, err
}

func (p *Processes) close(context.Context) error {
	p.children.Stop()
	return p.baselineEnds.close()
}

func (p *Processes) open(ctx context.Context, initiator *node, tickets []string) (err error) {
	p.node, p.remotePools = initiator, make(map[int]*ferry.Region)
	latest := 0
	for i, pool := range p.pools {
		if rank := p.config.targetOf(pool.flow).rank; rank != latest {
			if err := p.connect(ctx, tickets[rank]); err != nil {
				return err
			}
			latest = rank
		}
		peer := p.peers[len(p.peers)-1]
		p.remotePools[pool.flow], err = peer.Open(ctx, poolShare(pool.flow, p.maps(peer)))
		if err != nil {
			return err
		}
		p.pools[i].mappable = p.maps(peer) && p.config.betweenGPUs() && p.config.writes()
		if p.pools[i].mappable {
			if err := shareMappable(p.agent, pool.Region); err != nil {
				return err
			}
		}
	}
	return nil
}

// maps reports whether copies may go by a mapping. They may not if the user has asked for a network.
func (p *Processes) maps(peer *ferry.Peer) bool {
	return p.config.optsInToMapping() && peer.Path() == "shm"
}

func (p *Processes) connect(ctx context.Context, ticket string) error {
	peer, err := p.agent.Connect(ctx, ticket)
	if err != nil {
		return err
	}
	theirWord, err := peer.Open(ctx, wakeUpShare)
	if err != nil {
		return err
	}
	myWord, err := p.agent.Register(make([]byte, theirWord.Size()))
	if err != nil {
		return err
	}
	tinyCopy, err := p.agent.Prepare(theirWord.All(), myWord.All())
	p.peers, p.tinyCopies = append(p.peers, peer), append(p.tinyCopies, tinyCopy)
	return err
}

func (p *Processes) lists(_ context.Context, pl plan) ([]ferry.List, error) {
	lists := make([]ferry.List, pl.Distinct)
	for request := range lists {
		lists[request] = pl.choose(p.config.targetSide(), request).of(p.remotePools[pl.Flow])
	}
	return lists, nil
}

// wakeUp wakes the processes, which have parked while the round was prepared.
// Otherwise a short round would mostly measure that. It touches no pool.
func (p *Processes) wakeUp(ctx context.Context, options ferry.CopyOptions) (moved int64, _ error) {
	for start := time.Now(); time.Since(start) < 3*time.Millisecond; {
		for _, tiny := range p.tinyCopies {
			if err := errors.Join(tiny.Start(ctx, options), tiny.Wait()); err != nil {
				return moved, err
			}
			moved += tiny.Stats().Bytes
		}
	}
	return moved, nil
}

func (*Processes) verify(context.Context, plan, bench.Pattern) error { return nil }

// counts is false where a NIC or a mapping may move bytes without the target's
// processor.
func (p *Processes) counts() bool {
	for _, peer := range p.peers {
		if path := peer.Path(); path != "shm" && path != "tcp" || p.maps(peer) {
			return false
		}
	}
	return true
}

func (p *Processes) fallback() (reason error) {
	for _, peer := range p.peers {
		reason = cmp.Or(reason, peer.Fallback())
	}
	return reason
}

// ServeChild is the main function of a process that [Processes] has started. It
// sets backend.Join. It returns only the errors that it cannot send to its
// parent.
func ServeChild(ctx context.Context, input io.Reader, backend *Processes) error {
	given, err := team.ReadStartup[Config](input)
	if err != nil {
		return err
	}
	backend.Join = func(ctx context.Context, c team.Config) (*team.Team, error) {
		if given.Settings.Baseline {
			files := inheritedFiles{os.NewFile(3, "socket"), os.NewFile(4, "line")}
			defer files.close()
			if err := backend.inherit(files); err != nil {
				return nil, err
			}
		}
		return given.Join(ctx, c)
	}
	err = withRunner(ctx, given.Settings, backend, nil)
	if backend.team != nil {
		return nil
	}
	return err
}

func (p *Processes) startChildren(ctx context.Context, c *Config, wanted team.Config) (*team.Team, error) {
	var files []*os.File
	if c.Baseline {
		mine, theirs, err := newInheritedFiles()
		if err != nil {
			return nil, err
		}
		defer theirs.close()
		defer mine.close()
		if err := p.inherit(mine); err != nil {
			return nil, err
		}
		files = []*os.File{theirs.socket, theirs.line}
	}
	return p.children.Lead(ctx, wanted, c, func() *exec.Cmd {
		command := p.Command()
		command.ExtraFiles = files
		return command
	})
}
