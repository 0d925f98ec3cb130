package ucp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// This file keeps strangers out of UCX's TCP transport.
//
// A worker listens on each interface. It asks nothing of those who connect, and writes what they send at any address that
// they name, whatever its features and settings (uct_tcp_ep_handle_put_req). But it reads a connection only when it is
// progressed. So it is not progressed until the peer has said, by an admitted channel, which connections it has made; those
// have come; the ports have been closed; and no other connection has been found.

// connectTimeout bounds the wait for connections that the peer has vouched for.
const connectTimeout = 5 * time.Second

var errStranger = errors.New("someone other than the peer has connected to UCX's TCP port")

// A socket is one of this process's, for TCP. A listener has no remote end.
type socket struct {
	descriptor int
	connection
	listens bool
}

type connection struct{ local, remote netip.AddrPort }

// ports are one worker's.
type ports struct {
	listeners []socket
	dialed    []connection
	// expected are the peer's connections, once admitted is set.
	expected         []connection
	admitted, closed bool
	deadline         time.Duration
}

// creating lets one worker at a time open its ports, which tells whose they are.
var creating sync.Mutex

// find calls a function that creates a worker and returns its address. UCX has no call that lists a worker's listeners.
// They are new, are in the address, and have handlers in UCX's thread.
func (p *ports) find(count int, create func() ([]byte, error)) (address []byte, err error) {
	if count == 0 {
		return create()
	}
	creating.Lock()
	defer creating.Unlock()
	before, err := tcpSockets()
	if err != nil {
		return nil, err
	}
	address, err = create()
	if err != nil {
		return nil, err
	}
	after, err := tcpSockets()
	for _, s := range after {
		if s.listens && !slices.Contains(before, s) && bytes.Contains(address, binary.BigEndian.AppendUint16(nil, s.local.Port())) &&
			status(call(lib.modifyHandler, uintptr(s.descriptor), eventRead|eventError)) == statusOK {
			unix.CloseOnExec(s.descriptor)
			p.listeners = append(p.listeners, s)
		}
	}
	if err == nil && len(p.listeners) != count {
		err = fmt.Errorf("%d of UCX's %d TCP ports were found, so they could not be closed to strangers", len(p.listeners), count)
	}
	return address, err
}

func (p *ports) listensAt(address netip.AddrPort) bool {
	return slices.ContainsFunc(p.listeners, func(s socket) bool { return s.local == address })
}

func (p *ports) appendNumbers(b []byte) []byte {
	b = append(b, byte(len(p.listeners)))
	for _, s := range p.listeners {
		b = le.AppendUint16(b, s.local.Port())
	}
	return b
}

func cutNumbers(b []byte) (numbers []uint16, rest []byte, err error) {
	end := 1 + 2*int(b[0])
	if len(b) <= end {
		return nil, nil, errs.New(errs.ErrProtocol, "the peer's address has %d ports in %d bytes", b[0], len(b))
	}
	for number := range slices.Chunk(b[1:end], 2) {
		numbers = append(numbers, le.Uint16(number))
	}
	return numbers, b[end:], nil
}

// findDialed follows ucp_ep_create, which has begun each connection that the endpoint needs.
func (p *ports) findDialed(numbers []uint16) error {
	if len(numbers) == 0 {
		return nil
	}
	all, err := tcpSockets()
	for _, s := range all {
		if slices.Contains(numbers, s.remote.Port()) && len(p.dialed) < nic.MaxAddress/connectionSize {
			p.dialed = append(p.dialed, s.connection)
		}
	}
	return err
}

// A connection is vouched for by its two ends, each an IPv6 address and a port.
const (
	endSize        = 16 + 2
	connectionSize = 2 * endSize
)

func (p *ports) vouch() (b []byte) {
	for _, c := range p.dialed {
		for _, end := range []netip.AddrPort{c.local, c.remote} {
			ip := end.Addr().As16()
			b = le.AppendUint16(append(b, ip[:]...), end.Port())
		}
	}
	return b
}

func parseEnd(b []byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), le.Uint16(b[16:]))
}

func (p *ports) admit(vouched []byte) error {
	if p.admitted || len(vouched)%connectionSize != 0 || len(vouched) > nic.MaxAddress {
		return errs.New(errs.ErrProtocol, "the peer vouched for its connections twice, or in %d bytes", len(vouched))
	}
	for b := range slices.Chunk(vouched, connectionSize) {
		if c := (connection{local: parseEnd(b[endSize:]), remote: parseEnd(b)}); p.listensAt(c.local) {
			p.expected = append(p.expected, c)
		}
	}
	p.admitted, p.deadline = true, clock.Now()+connectTimeout
	return p.closeOnceAllHaveCome()
}

// closeOnceAllHaveCome sets closed if the worker may be progressed.
func (p *ports) closeOnceAllHaveCome() error {
	if !p.admitted {
		return nil
	}
	accepted, err := p.accepted()
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(p.expected, func(c connection) bool { return !slices.Contains(accepted, c) }); i >= 0 {
		if clock.Now() > p.deadline {
			return fmt.Errorf("the peer's connection to UCX's TCP port %s has not come in %v", p.expected[i].local, connectTimeout)
		}
		return nil
	}
	for _, s := range p.listeners {
		if err := closePort(s); err != nil {
			return err
		}
	}
	_, err = p.accepted() // again, now that no more can come
	p.closed = err == nil
	return err
}

// accepted returns the connections that UCX's thread has accepted, and fails if any is not expected.
func (p *ports) accepted() (accepted []connection, err error) {
	if len(p.listeners) == 0 {
		return nil, nil
	}
	all, err := tcpSockets()
	for _, s := range all {
		if s.listens || !p.listensAt(s.local) {
			continue
		}
		if !slices.Contains(p.expected, s.connection) {
			return nil, fmt.Errorf("%w %s, from %s", errStranger, s.local, s.remote)
		}
		unix.CloseOnExec(s.descriptor)
		accepted = append(accepted, s.connection)
	}
	return accepted, err
}

// closePort returns once UCX's thread can accept nothing more. It leaves a descriptor and a handler that do nothing, for
// UCX to close and remove with the worker.
func closePort(listener socket) error {
	const wait = 1
	descriptor := uintptr(listener.descriptor)
	if err := try("ucs_async_remove_handler", lib.removeHandler, descriptor, wait); err != nil {
		return err
	}
	if err := replace(listener); err != nil {
		return err
	}
	return try("ucs_async_set_event_handler", lib.setHandler, asyncModeThread, descriptor, eventRead, lib.doNothing, 0, 0)
}
