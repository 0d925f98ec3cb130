// Package rails is the transport over RDMA NICs, whichever library drives them. A rail is a pair of NICs, one of each
// agent.
//
// A lane has two queues on its rail. The first writes frames into a ring in the peer's memory, which is how messages,
// small pieces and shares without keys travel. The second is the RMA queue, which reads and writes users' memory
// zero-copy. A revoked key or a cancelled copy resets only that one.
//
// A link starts with one lane, and the engine asks for others between any two NICs. They are set up over one TCP
// connection. A lane that fails takes its link with it. The engine then makes another, which it does only once both ends
// have closed the old one's queues, and the new link avoids the pair that failed until a probe shows that it works.
package rails

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// MaxDevices is how many an agent may have, in all its transports.
	MaxDevices = wire.MaxRails
	// MaxQueues bounds the lanes of one pair of NICs.
	MaxQueues = 8
)

var errClosed = errs.New(errs.ErrClosed, "the agent has been closed")

// A Driver opens the devices for one agent, which listens on the given address.
type Driver func(listen netip.Addr) ([]nic.Device, error)

// New returns a transport that has yet to be opened.
func New(name string, driver Driver) transport.Transport { return NewWithQueues(name, driver, 1) }

// NewWithQueues is New with so many lanes for each pair of NICs in use, or with one for zero.
func NewWithQueues(name string, driver Driver, queues int) transport.Transport {
	return opener{transport.Broken{Named: name, Cause: errors.New("it has not been opened")}, &driver, cmp.Or(queues, 1)}
}

type opener struct {
	transport.Broken
	driver *Driver // a pointer keeps the public Transport comparable
	queues int
}

func (o opener) Open(listen netip.Addr, firstRail int) (transport.Opened, error) {
	if o.queues < 1 || o.queues > MaxQueues {
		return nil, errs.New(errs.ErrRange, "%d queues for each NIC, where 1 to %d are allowed", o.queues, MaxQueues)
	}
	devices, err := (*o.driver)(listen)
	if err != nil {
		return nil, err
	}
	t := &opened{
		name: o.Named, id: rand.Text(), devices: devices, firstRail: firstRail, queues: o.queues,
		load: make([]atomic.Int32, len(devices)), links: make(map[*link]struct{}), histories: make(map[string]history),
	}
	if firstRail+len(devices) > MaxDevices {
		return nil, errors.Join(errs.New(errs.ErrLimit, "there are %d devices; name at most %d", firstRail+len(devices), MaxDevices), t.Close())
	}
	t.watchPorts()
	return t, nil
}

type opened struct {
	name, id     string
	queues       int
	load         []atomic.Int32 // the lanes of each device
	stopWatching []func()
	devices      []nic.Device
	firstRail    int
	users        guard.Guard // each link, from its set-up on

	mu        sync.Mutex // it is taken before a link's
	down      wire.RailSet
	links     map[*link]struct{}
	histories map[string]history
}

func (t *opened) Name() string { return t.name }

func (t *opened) Rails() []nic.Device {
	if t.devices[0].Info().QueueBound {
		return nil
	}
	return t.devices
}

func (t *opened) Close() (err error) {
	t.users.Close()
	for _, stop := range t.stopWatching {
		stop()
	}
	for _, device := range t.devices {
		err = errors.Join(err, device.Close())
	}
	return err
}

func (t *opened) Dial(ctx context.Context, setup transport.Setup, _ string) (*transport.Link, error) {
	conn, err := setup.DialStream(ctx)
	if err != nil {
		return nil, err
	}
	return t.link(ctx, conn, setup, true)
}

func (t *opened) Listen(setup transport.Setup) (transport.Listener, error) {
	return listener{t, setup}, nil
}

type listener struct {
	*opened
	setup transport.Setup
}

func (listener) Address() string { return "" }
func (listener) Close()          {}

func (l listener) Accept(ctx context.Context) (*transport.Link, error) {
	conn, err := l.setup.AcceptStream(ctx)
	if err != nil {
		return nil, err
	}
	return l.link(ctx, conn, l.setup, false)
}
