package gusli

import (
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A connection is shared by the stores of one device, since a server takes one client.
type connection struct {
	address, id, cookie string
	users               int // under connections.mu

	// starting is held by the first user to start the client, while the others wait.
	starting sync.Mutex
	client   *client
	failure  error         // of starting it
	stopped  chan struct{} // closed once it has left the table

	// writes is held alone to rewrite part of a block, and shared for other writes.
	writes sync.RWMutex
	slots  chan *slot
}

var connections = struct {
	mu  sync.Mutex
	all map[string]*connection // by address
}{all: make(map[string]*connection)}

// connect begins a use, which release ends.
func connect(address, id string, opts Options) (*connection, error) {
	c := refConnection(address, id, opts.Cookie)
	err := c.start(opts)
	if err == nil && c.client.lost() != nil {
		c.forget()
		c.release()
		c = refConnection(address, id, opts.Cookie)
		err = c.start(opts)
	}
	if err == nil && (c.id != id || c.cookie != opts.Cookie) {
		err = errs.New(errs.ErrExists, "it is open with another ID or cookie")
	}
	if err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

func refConnection(address, id, cookie string) *connection {
	connections.mu.Lock()
	defer connections.mu.Unlock()
	c := connections.all[address]
	for ; c != nil && c.users == 0; c = connections.all[address] { // its server is not free yet
		connections.mu.Unlock()
		<-c.stopped
		connections.mu.Lock()
	}
	if c == nil {
		c = &connection{address: address, id: id, cookie: cookie, stopped: make(chan struct{})}
		connections.all[address] = c
	}
	c.users++
	return c
}

func (c *connection) start(opts Options) error {
	c.starting.Lock()
	defer c.starting.Unlock()
	if c.client == nil && c.failure == nil {
		opts.Cookie = c.cookie
		c.client, c.failure = startClient(c.address, c.id, opts)
		if c.failure == nil {
			c.slots = slotsOf(c.client.buffer)
		}
	}
	return c.failure
}

// forget has the next Open make a new connection.
func (c *connection) forget() {
	connections.mu.Lock()
	defer connections.mu.Unlock()
	if connections.all[c.address] == c {
		delete(connections.all, c.address)
	}
}

func (c *connection) release() {
	connections.mu.Lock()
	c.users--
	last := c.users == 0
	connections.mu.Unlock()
	if !last {
		return
	}
	if c.client != nil {
		c.client.close()
	}
	c.forget()
	close(c.stopped)
}
