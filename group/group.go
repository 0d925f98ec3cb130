package group

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
)

// A Group is one rank's end of a set of ranks. Its messages and collectives never mix with another group's.
type Group struct {
	world *world
	comm  *tagged.Comm
	id    uint64 // zero for the group that was joined
	rank  int
	hosts []int

	// The rest belongs to the one collective that has set busy.
	busy            atomic.Bool
	exchange        *tagged.Exchange
	team            *collective.Team
	splits, windows uint64 // how many have succeeded, which all ranks know alike
}

// Rank returns this rank, from 0 to Size-1.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return len(g.hosts) }

// Hosts returns the host of each rank. Hosts are numbered from 0, in order of their first ranks.
func (g *Group) Hosts() []int { return slices.Clone(g.hosts) }

// Path returns the transport to a rank, as [ferry.Peer.Path] does, or "" if the group has no such rank.
func (g *Group) Path(rank int) string {
	endpoint, err := g.endpointTo(rank)
	if err != nil {
		return ""
	}
	return endpoint.Attributes().Path
}

// Encrypted reports whether messages to a rank are encrypted, as [ferry.Peer.Encrypted] does.
func (g *Group) Encrypted(rank int) bool {
	endpoint, err := g.endpointTo(rank)
	return err == nil && endpoint.Attributes().Encrypted
}

// Fallback returns why a preferred transport to a rank is not in use, as [ferry.Peer.Fallback] does, or
// [ferry.ErrRange] if the group has no such rank.
func (g *Group) Fallback(rank int) error {
	endpoint, err := g.endpointTo(rank)
	if err != nil {
		return err
	}
	return endpoint.Peer().Fallback()
}

func (g *Group) endpointTo(rank int) (*engine.Endpoint, error) {
	if err := g.comm.Check(&tagged.Spec{Kind: tagged.Send, Peer: rank}); err != nil {
		return nil, failed(err, "find the path")
	}
	return g.world.matcher.Endpoint(g.comm.Members()[rank]), nil
}

// Err returns why the group is closed or broken, or nil.
func (g *Group) Err() error { return failed(g.comm.Err(), "group") }

// Close ends this rank's operations in the group with [ferry.ErrClosed]. It
// needs no other rank, and what it has sent can still be received.
//
// Closing the group that [Join] returned also closes all that were split from
// it, and the connections. It gives the other ranks up to half a second to
// acknowledge that, so that they can tell it from a crash.
func (g *Group) Close() error {
	if g.id != 0 {
		g.comm.Close()
		return nil
	}
	g.world.matcher.Close()
	return failed(g.world.closeAgent(), "close group")
}

// A world is what a joined group shares with all that are split from it.
type world struct {
	agent        *engine.Agent
	matcher      *tagged.Matcher
	hosts        []int // by rank in the joined group
	ranksPerCore []int // by host
}

func (w *world) newGroup(comm *tagged.Comm, id uint64, rank int) *Group {
	g := &Group{world: w, comm: comm, id: id, rank: rank, exchange: comm.NewExchange()}
	var seen []int
	oversubscribed := false
	for _, member := range comm.Members() {
		host := w.hosts[member]
		if !slices.Contains(seen, host) {
			seen = append(seen, host)
		}
		g.hosts = append(g.hosts, slices.Index(seen, host))
		oversubscribed = oversubscribed || w.ranksPerCore[host] > 1
	}
	g.team = collective.New(g.exchange, rank, g.hosts, oversubscribed, make([]byte, collective.ScratchSize))
	return g
}

// abandon undoes a join that has failed.
func (w *world) abandon() error {
	err := w.closeAgent()
	if w.matcher != nil {
		w.matcher.Abandon()
	}
	return err
}

func (w *world) closeAgent() error {
	if w.agent == nil {
		return nil
	}
	return w.agent.Close()
}

// ErrMismatch means that ranks have asked for different collectives. The error says what two of them asked
// for. The other kinds of error are package ferry's.
var ErrMismatch = collective.ErrMismatch

// failed names the operation that met err, if there is one.
func failed(err error, operation string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ferry: %s: %w", operation, err)
}
