package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry"
)

// A node is what each process has: the settings, an agent and its flows' pools. It does as rank 0 orders.
type node struct {
	config  *Config
	profile profile
	agent   *ferry.Agent
	pools   []pool
	end     side // of the copies, that its pools are
	role    role
}

// A role is an initiator or a target.
type role interface {
	obey(context.Context, order) (answer, error)
}

// open makes the agent and the pools. Call close even if it fails.
func (n *node) open(rank int, memory int64) (err error) {
	c := n.config
	if c.poolSize > memory/max(n.profile.pools, 1) {
		return fmt.Errorf("%d pools of %d bytes do not fit in this machine's %d bytes of memory; lower --total_buffer_size or the sizes",
			n.profile.pools, c.poolSize, memory)
	}
	terminusOf, index, count := c.initiatorOf, rank, c.initiators()
	n.end = c.nearEnd()
	if rank >= count {
		terminusOf, index, count, n.end = c.targetOf, rank-count, c.targets(), c.farEnd()
	}
	settings, err := n.profile.agent(index, count)
	if err != nil {
		return err
	}
	n.agent, err = ferry.NewAgent(fmt.Sprintf("rank %d", rank), settings)
	if err != nil {
		return err
	}
	for flow := range c.flows() {
		if at := terminusOf(flow); at.rank == rank {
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
	return n.agent.Close()
}

// obey carries out the part of an order that concerns the pools, and leaves the rest to the role.
func (n *node) obey(ctx context.Context, o order) (answer, error) {
	renews := n.end == source || n.profile.passive
	for _, p := range n.pools {
		var err error
		switch pl := o.Plan.of(p.flow); {
		case o.Verb == fillPool && renews:
			err = p.fill(o.Edition.of(pl), 0, int(p.Size()))
		case o.Verb == fillBlocks && renews:
			err = p.fillBlocks(o.Edition.of(pl), pl, n.end)
		case o.Verb == verify && !renews:
			err = p.verify(o.Edition.of(pl), pl)
		}
		if err != nil {
			return answer{}, err
		}
	}
	return n.role.obey(ctx, o)
}

// poolOf takes a flow of this node's, whose numbers are consecutive.
func (n *node) poolOf(flow int) pool { return n.pools[flow-n.pools[0].flow] }

// fallback returns the reasons, and those of the pools, as text for an answer.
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
