package bench

import (
	"errors"

	"github.com/ferry-xfer/ferry"
)

// A node is what each process has: the settings, an agent and a pool.
type node struct {
	config *Config
	agent  *ferry.Agent
	pool   *ferry.Region
}

func newNode(name string, c *Config, transports []ferry.Transport) (_ *node, err error) {
	n := &node{config: c}
	if n.agent, err = ferry.NewAgent(name, ferry.Config{Transports: transports}); err != nil {
		return nil, err
	}
	if n.pool, err = n.newPool(); err != nil {
		return nil, errors.Join(err, n.agent.Close())
	}
	return n, nil
}

// newPool touches every page, so that no round pays for page faults.
func (n *node) newPool() (pool *ferry.Region, err error) {
	if n.config.Memory == "alloc" {
		pool, err = n.agent.Alloc(n.config.PoolSize)
	} else {
		pool, err = n.agent.Register(make([]byte, n.config.PoolSize))
	}
	if err == nil {
		edition(0).fill(pool.Bytes(), 0)
	}
	return pool, err
}

// An order is one step that a node takes with its pool or its baselines.
type order struct {
	Verb    verb
	Plan    plan
	End     side // of the plan, for fillBlocks
	Edition edition
	Count   int
}

type verb string

const (
	fillPool   verb = "fill pool"
	fillBlocks verb = "fill blocks"
	verify     verb = "verify"

	sendBlocks    verb = "send blocks"
	receiveBlocks verb = "receive blocks"
	echoSocket    verb = "echo socket"
	echoLine      verb = "echo line"
)

// obey carries out an order that concerns the pool.
func (n *node) obey(o order) error {
	pool := n.pool.Bytes()
	switch o.Verb {
	case fillPool:
		o.Edition.fill(pool, 0)
	case fillBlocks:
		o.Edition.fillBlocks(pool, o.Plan, o.End)
	case verify:
		return o.Edition.verify(pool, o.Plan)
	}
	return nil
}
