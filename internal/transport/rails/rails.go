// Package rails is the transport over RDMA NICs, whichever library drives them. A rail is a pair of NICs, one of each
// agent.
//
// A lane has two queues on its rail. The first writes frames into a ring in the peer's memory, which is how messages,
// small pieces and shares without keys travel. The second is the RMA queue, which reads and writes users' memory
// zero-copy. A revoked key or a cancelled copy resets only that one. One TCP connection sets the link up, and then only
// reports the peer's death.
package rails

import (
	"context"
	"errors"
	"net/netip"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// MaxDevices is how many one transport stripes over.
const MaxDevices = 16

var errClosed = errs.New(errs.ErrClosed, "the agent has been closed")

// A Driver opens the devices for one agent, which listens on the given address.
type Driver func(listen netip.Addr) ([]nic.Device, error)

// New returns a transport that has yet to be opened.
func New(name string, driver Driver) transport.Transport {
	return opener{transport.Broken{Named: name, Cause: errors.New("it has not been opened")}, &driver}
}

type opener struct {
	transport.Broken
	driver *Driver // a pointer keeps the public Transport comparable
}

func (o opener) Open(listen netip.Addr, firstRail int) (transport.Opened, error) {
	devices, err := (*o.driver)(listen)
	if err != nil {
		return nil, err
	}
	t := &opened{name: o.Named, devices: devices, firstRail: firstRail}
	if len(devices) > MaxDevices {
		return nil, errors.Join(errs.New(errs.ErrLimit, "there are %d devices; name at most %d", len(devices), MaxDevices), t.Close())
	}
	return t, nil
}

type opened struct {
	name      string
	devices   []nic.Device
	firstRail int
	users     guard.Guard // each link, from its set-up on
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
	return t.link(ctx, conn, true)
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
	return l.link(ctx, conn, l.setup.WantsBulkLanes())
}
