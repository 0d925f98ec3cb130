package copybench

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry"
)

// A node is what each process has: the settings, an agent and its flows' pools.
// It handles rank 0's commands.
type node struct {
	config  *Config
	profile profile
	agent   *ferry.Agent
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
