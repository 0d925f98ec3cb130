package bench

import (
	"errors"
	"net"

	"github.com/ferry-xfer/ferry"
)

// A node is what each of the two processes has: an agent, a pool, and its ends of the baselines.
type node struct {
	agent  *ferry.Agent
	pool   *ferry.Region
	socket *net.TCPConn
	line   *line
}

func newNode(name string, c *Config, files inheritance) (_ *node, err error) {
	n := new(node)
	defer func() {
		if err != nil {
			err = errors.Join(err, n.close())
		}
	}()
	transports := map[string][]ferry.Transport{"shm": {ferry.Shm()}, "tcp": {ferry.TCP()}}
	if n.agent, err = ferry.NewAgent(name, ferry.Config{Transports: transports[c.Transport]}); err != nil {
		return nil, err
	}
	if n.pool, err = n.newPool(c); err != nil {
		return nil, err
	}
	conn, err := net.FileConn(files.socket)
	if err != nil {
		return nil, err
	}
	n.socket = conn.(*net.TCPConn)
	n.line, err = mapLine(files.line)
	return n, err
}

// newPool touches every page, so that no round pays for page faults.
func (n *node) newPool(c *Config) (pool *ferry.Region, err error) {
	if c.Memory == "alloc" {
		pool, err = n.agent.Alloc(c.PoolSize)
	} else {
		pool, err = n.agent.Register(make([]byte, c.PoolSize))
	}
	if err == nil {
		edition(0).fill(pool.Bytes(), 0)
	}
	return pool, err
}

func (n *node) close() (err error) {
	if n.agent != nil {
		err = n.agent.Close()
	}
	if n.socket != nil {
		_ = n.socket.Close() // an interruption may have closed it already
	}
	if n.line != nil {
		err = errors.Join(err, n.line.unmap())
	}
	return err
}

// An order is one step that a node takes with its pool or its baselines.
type order struct {
	Verb    verb
	Plan    plan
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

// obey carries out an order. For a baseline it only prepares, and returns the part that is timed.
func (n *node) obey(o order) (timed func() error, err error) {
	pool := n.pool.Bytes()
	switch o.Verb {
	case fillPool:
		o.Edition.fill(pool, 0)
	case fillBlocks:
		o.Edition.fillBlocks(pool, o.Plan)
	case verify:
		err = o.Edition.verify(pool, o.Plan)
	case sendBlocks, receiveBlocks:
		timed = newBlockStream(n.socket, pool, o).follow
	case echoSocket:
		timed = func() error { return bounceSocket(n.socket, o.Count, false) }
	case echoLine:
		timed = func() error { return n.line.bounce(o.Count, false) }
	}
	return timed, err
}
