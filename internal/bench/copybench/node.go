package copybench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// A node is what each process has: the settings, an agent and its flows' pools.
// It handles rank 0's commands.
type node struct {
	config  *Config
	profile profile
	agent   *ferry.Agent
	ring    *ring // or nil
	pools   []pool
	end     side // which side of the copies its pools are
	role    role
}

// A role is an initiator or a target.
type role interface {
	handle(context.Context, command) (reply, error)
}

// open makes the agent and the pools. Call close even if it fails.
func (n *node) open(rank int, memory int64) (err error) {
	c := n.config
	if c.poolSize > memory/max(n.profile.pools, 1) {
		return fmt.Errorf("%d pools of %d bytes do not fit in this machine's %d bytes of memory; lower --total_buffer_size or the sizes",
			n.profile.pools, c.poolSize, memory)
	}
	endOf, index, count := c.initiatorOf, rank, c.initiators()
	n.end = c.initiatorSide()
	if rank >= count {
		endOf, index, count, n.end = c.targetOf, rank-count, c.targets(), c.targetSide()
	}
	settings, err := n.profile.agent(index, count)
	if err != nil {
		return err
	}
	n.agent, err = ferry.NewAgent(fmt.Sprintf("rank %d", rank), settings)
	if err != nil {
		return err
	}
	if c.ThroughRing && rank < c.initiators() {
		n.ring, err = newRing(n.agent, c)
		if err != nil {
			return err
		}
	}
	for flow := range c.flows() {
		if at := endOf(flow); at.rank == rank {
			p, err := newPool(n.agent, c, flow, at)
			if err != nil {
				return err
			}
			n.pools = append(n.pools, p)
		}
	}
	return nil
}

func (n *node) close() error {
	if n.agent == nil {
		return nil
	}
	if n.ring != nil {
		return errors.Join(n.ring.Close(), n.agent.Close())
	}
	return n.agent.Close()
}

// handle does the part of a command that concerns the pools, and leaves the
// rest to the role.
func (n *node) handle(ctx context.Context, cmd command) (reply, error) {
	refills := n.end == source || n.profile.passive
	for _, p := range n.pools {
		var err error
		switch pl := cmd.Plan.of(p.flow); {
		case cmd.Kind == fillPool && refills:
			err = p.fill(pl.pattern(cmd.Pattern), 0, int(p.Size()))
		case cmd.Kind == fillBlocks && refills:
			err = p.fillBlocks(pl.pattern(cmd.Pattern), pl, n.end)
		case cmd.Kind == verify && !refills:
			err = p.verify(pl.pattern(cmd.Pattern), pl)
		}
		if err != nil {
			return reply{}, err
		}
	}
	return n.role.handle(ctx, cmd)
}

// poolOf takes a flow of this node's, whose numbers are consecutive.
func (n *node) poolOf(flow int) pool { return n.pools[flow-n.pools[0].flow] }

// fallback returns the reasons, and those of the pools, as text for a reply.
func (n *node) fallback(reasons ...error) string {
	var ofPools error
	for _, p := range n.pools {
		ofPools = cmp.Or(ofPools, p.fallback())
	}
	if err := errors.Join(append(reasons, ofPools)...); err != nil {
		return err.Error()
	}
	return ""
}

// A command is one step that a node takes. Processes on other hosts read it, so
// its JSON names are fixed.
type command struct {
	Kind    commandKind `json:"Verb"`
	Plan    plan
	Pattern bench.Pattern `json:"Edition"`
	Count   int
	// These are for getReady.
	WakeUp     bool `json:"LeadIn"`
	SplitEvery int
	// Tickets are for connect.
	Tickets []string
}

type commandKind string

const (
	getTicket commandKind = "introduce"
	connect   commandKind = "connect"

	prepare    commandKind = "prepare"
	fillPool   commandKind = "fill pool"
	fillBlocks commandKind = "fill blocks"
	getReady   commandKind = "get ready"
	runLoad    commandKind = "run"
	getTotals  commandKind = "account"
	countBytes commandKind = "count bytes"
	verify     commandKind = "verify"

	sendBlocks    commandKind = "send blocks"
	receiveBlocks commandKind = "receive blocks"
	echoSocket    commandKind = "echo socket"
	echoLine      commandKind = "echo line"
)

// A reply has whatever the command asked for.
type reply struct {
	Ticket   string  `json:",omitempty"`
	Totals   *totals `json:"Tally,omitempty"`
	Fallback string  `json:",omitempty"`
	// Moved is all the bytes so far, timed or not. Counted says that the targets have seen them all.
	Moved   int64
	Counted bool
	// CPU is what a target has used in the Span since it got ready, or in its part of a baseline.
	CPU, Span time.Duration

	// then runs once the reply has been sent.
	then func() error
}
