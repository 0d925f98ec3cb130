package group

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/base/topology"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// dialsAtOnce keeps an oversubscribed host from starting more handshakes than
// it can finish in time.
const dialsAtOnce = 4

// Join forms a group, all or nothing. It returns once every rank is connected to every other. If a step
// fails on any rank, or one does not come in time, every rank gets an error that names that rank and the
// cause, and holds nothing. The context governs only the call.
//
// Rank 0 returns a failure only once every rank has come to hear it, or time is up. A rank that dies or gives
// up after its last step may fail alone: the others then have a group that has lost it.
func Join(ctx context.Context, cfg Config) (*Group, error) {
	g, err := join(ctx, cfg, rounds)
	return g, failed(err, fmt.Sprintf("join as rank %d of %d", cfg.Rank, cfg.Size))
}

// A step is something that a rank does by itself.
type step struct {
	name string
	run  func(*joiner, context.Context) error
}

// After each round of steps the ranks agree on the outcome, so a step can rely on all earlier rounds having
// succeeded everywhere.
var rounds = [][]step{
	{
		{"choosing its transports", (*joiner).chooseTransports},
		{"starting its transports", (*joiner).startAgent},
		{"finding its host and cores", (*joiner).encodeAddress},
	},
	{{"reading the ranks' addresses", (*joiner).decodeAddresses}, {"preparing for messages", (*joiner).startMatcher}},
	{{"connecting", (*joiner).connect}},
	{{"accepting connections", (*joiner).awaitConnections}}, // separate, so that a rank that waits for a late one is not reported as late
}

// A rankAddress is what a rank tells the others about itself.
type rankAddress struct {
	Addresses []string
	Instance  wire.InstanceID `json:"Run"`
	topology.Placement
}

type joiner struct {
	Config
	localIP       netip.Addr
	contribution  []byte   // in the current round
	contributions [][]byte // in the last one, by rank
	addresses     []rankAddress
	world         *world
	comm          *tagged.Comm
}

func join(ctx context.Context, cfg Config, rounds [][]step) (*Group, error) {
	settings, err := cfg.bootstrapConfig()
	if err != nil {
		return nil, err
	}
	client, err := bootstrap.Open(ctx, settings)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }() // the outcome has been agreed

	cfg.Agent.Directory, cfg.Agent.Secret = nil, client.Secret()
	j := &joiner{Config: cfg, localIP: client.LocalIP(), world: new(world)}
	for _, steps := range rounds {
		j.contribution = nil
		failure := j.runSteps(client.Context(), steps)
		j.contributions, err = client.Agree(j.contribution, failure)
		if err != nil {
			return nil, errors.Join(err, j.world.abandon())
		}
	}
	return j.world.newGroup(j.comm, 0, cfg.Rank), nil
}

func (j *joiner) runSteps(ctx context.Context, steps []step) error {
	for _, s := range steps {
		if err := s.run(j, ctx); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

func (j *joiner) startAgent(context.Context) error {
	if len(j.Agent.Interfaces) > 0 && !j.localIP.IsLoopback() {
		j.Agent.Listen = cmp.Or(j.Agent.Listen, ":0") // one address would rule the other interfaces out
	}
	j.Agent.Listen = cmp.Or(j.Agent.Listen, netip.AddrPortFrom(j.localIP, 0).String())
	agent, err := ferry.NewAgent(fmt.Sprintf("rank %d", j.Rank), j.Agent)
	if err == nil {
		j.world.agent = hook.Follow(agent)
	}
	return err
}

func (j *joiner) encodeAddress(context.Context) error {
	placement, err := topology.Here()
	if err != nil {
		return err
	}
	ticket, err := wire.ParseTicket(j.world.agent.Ticket())
	if err == nil {
		j.contribution, err = json.Marshal(rankAddress{ticket.Addresses, ticket.Instance, placement})
	}
	return err
}

func (j *joiner) decodeAddresses(context.Context) error {
	j.addresses = make([]rankAddress, j.Size)
	for rank := range j.addresses {
		c := &j.addresses[rank]
		if json.Unmarshal(j.contributions[rank], c) != nil || len(c.Addresses) == 0 || len(c.Addresses) > wire.MaxAddresses {
			return wire.Violation("rank %d's cannot be read", rank)
		}
	}
	return nil
}

func (j *joiner) startMatcher(context.Context) error {
	regConfig, err := j.regConfig()
	if err != nil {
		return err
	}
	w := j.world
	var placements []topology.Placement
	for _, c := range j.addresses {
		placements = append(placements, c.Placement)
	}
	w.hosts, w.ranksPerCore = topology.Hosts(placements)
	w.matcher = tagged.NewMatcher(j.Size, w.ranksPerCore[w.hosts[j.Rank]], regConfig)

	handlers := make(map[wire.InstanceID]engine.Expected)
	for rank, c := range j.addresses {
		handlers[c.Instance] = engine.Expected{Handler: w.matcher.Handler(rank), Addresses: c.Addresses}
	}
	w.agent.Expect(handlers)
	j.comm = w.matcher.Open(0)
	j.comm.SetMembers(slices.Collect(parallel.Range(j.Size)), j.Rank)
	return nil
}

// connect dials this rank and the half of the ring that follows it. The other
// half dials this one.
func (j *joiner) connect(ctx context.Context) error {
	w := j.world
	dials := 1 + (j.Size-1)/2
	if j.Size%2 == 0 && j.Rank < j.Size/2 {
		dials++ // the rank opposite
	}
	return parallel.Each(ctx, dialsAtOnce, parallel.Range(dials), func(ctx context.Context, ahead int) error {
		rank := (j.Rank + ahead) % j.Size
		c := j.addresses[rank]
		if _, err := w.agent.ConnectInstance(ctx, c.Addresses, c.Instance); err != nil {
			return fmt.Errorf("to rank %d at %q: %w", rank, strings.Join(c.Addresses, ","), err)
		}
		return nil
	})
}

func (j *joiner) awaitConnections(ctx context.Context) error {
	if missing := j.world.matcher.AwaitConnected(ctx); missing >= 0 {
		return errs.New(errs.ErrPeerLost, "rank %d has not connected: %w", missing, ctx.Err())
	}
	return j.comm.Err()
}

// chooseTransports keeps those of the program's transports that the launcher
// names, in the launcher's order. One that the program lacks is treated as a
// missing NIC is: an error if no other is left, and otherwise a fallback.
func (j *joiner) chooseTransports(context.Context) error {
	if j.transports == nil {
		return nil
	}
	offered := j.Agent.Transports
	if len(offered) == 0 {
		offered = []ferry.Transport{ferry.Shm(), ferry.TCP()}
	}
	if slices.ContainsFunc(offered, func(t ferry.Transport) bool { return hook.Follow(t) == nil }) {
		return nil // NewAgent refuses it
	}
	lacking := errs.New(errs.ErrNotFound, "%s is %s, and names a transport that the program does not list in Config.Agent.Transports",
		launch.TransportVariable, strings.Join(j.transports, ","))
	chosen, usable := make([]ferry.Transport, len(j.transports)), false
	for i, name := range j.transports {
		if at := slices.IndexFunc(offered, func(t ferry.Transport) bool { return hook.Follow(t).Name() == name }); at >= 0 {
			chosen[i], usable = offered[at], true
		} else {
			hook.Point[transport.Transport](&chosen[i], transport.Broken{Named: name, Cause: lacking})
		}
	}
	if !usable {
		return lacking
	}
	j.Agent.Transports = chosen
	return nil
}
