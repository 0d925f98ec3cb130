package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/fdlimit"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// acceptPause follows a failed accept, which usually means that descriptors have run out.
const acceptPause = 50 * time.Millisecond

// NoListen is the Listen of an agent that only dials.
const NoListen = "none"

// listening is how others can reach an agent. It has its own lock, which is held while a directory is called.
type listening struct {
	mu        sync.Mutex
	listeners []net.Listener                   // TCP, and then the socket in socketDir
	addresses []string                         // those that are advertised
	withdraw  func()                           // removes the agent's directory entry
	beacon    atomic.Pointer[net.UnixConn]     // handshakes read it without the lock
	choice    atomic.Pointer[multirail.Choice] // likewise
}

// Addr returns the address that the agent listens on, or "" if there is none.
func (m *Manager) Addr() string {
	m.listening.mu.Lock()
	defer m.listening.mu.Unlock()
	if m.listening.listeners == nil {
		return ""
	}
	return m.listening.listeners[0].Addr().String()
}

// Ticket returns the text that lets a peer connect to this instance, or "" if it does not listen.
func (m *Manager) Ticket() string {
	m.listening.mu.Lock()
	defer m.listening.mu.Unlock()
	if m.listening.listeners == nil {
		return ""
	}
	return wire.Ticket{Addresses: m.listening.addresses, Instance: m.config.Self.Instance, Key: m.ticketKey}.Encode()
}

// Listen makes an agent that was started with [NoListen] listen, and publishes it. It does nothing if the agent
// listens already.
func (m *Manager) Listen(address string) error {
	m.listening.mu.Lock()
	defer m.listening.mu.Unlock()
	switch {
	case m.tasks.Closing():
		return ErrAgentClosed
	case m.listening.listeners != nil:
		return nil
	}
	if err := m.bind(address); err != nil {
		return err
	}
	err := m.serve()
	if err != nil {
		err = errors.Join(err, m.listening.close())
		m.listening.listeners = nil
	}
	return err
}

func inSocketDir(err error) error {
	return errs.InField("SocketDir", fmt.Errorf("Config.SocketDir: %w", err))
}

// bind opens all of the agent's listeners or none, and chooses the addresses to advertise.
func (m *Manager) bind(address string) error {
	choice := multirail.Choice{Names: m.config.Interfaces}
	var named []string
	if len(choice.Names) > 0 {
		var err error
		named, err = multirail.Named(netwatch.Interfaces(), choice.Names)
		if err != nil {
			return err
		}
	}
	if address == NoListen {
		m.listening.choice.Store(&choice)
		return nil
	}
	// Go would otherwise accept multipath TCP, and use keep-alives that heartbeats make needless.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	port, err := clofork.Listen(config, "tcp", address)
	if err != nil {
		return err
	}
	given := m.config.Advertise
	choice.Listen = transport.AddrPort(port.Addr())
	if len(given) == 0 && choice.Listen.Addr().IsUnspecified() {
		given = named
	}
	m.listening.addresses, err = hostaddr.Of(port.Addr(), given)
	if err != nil {
		return errors.Join(err, port.Close())
	}
	if len(given) > 0 {
		choice.Advertise = m.listening.addresses
	}
	listeners := []net.Listener{port}
	if m.socketDir != "" {
		socket, err := m.socketDir.Listen(m.config.Self.Instance.SocketID())
		if err != nil {
			return errors.Join(inSocketDir(err), port.Close())
		}
		listeners = append(listeners, socket)
	}
	m.listening.listeners = listeners
	m.listening.choice.Store(&choice)
	m.listening.beacon.Store(openBeacon(m.config.Self.Instance))
	return nil
}

// serve starts to accept on what bind has opened.
func (m *Manager) serve() error {
	if m.listening.listeners == nil {
		return nil
	}
	for _, listener := range m.listening.listeners {
		m.tasks.Go(func() { m.acceptLoop(listener) })
	}
	return m.publish()
}

// publish puts the agent in its directory, if it has one.
func (m *Manager) publish() (err error) {
	if m.config.Directory == nil {
		return nil
	}
	self := m.config.Self
	if err := directory.CheckName(self.Name); err != nil {
		return err
	}
	e := directory.Entry{Kind: directory.Agents, Name: self.Name, Addresses: m.listening.addresses, Instance: self.Instance, Key: m.listedKey}
	m.listening.withdraw, err = m.config.Directory.Publish(m.ctx, e, m.config.Logger)
	return err
}

// Withdraw removes the agent from its directory. It waits briefly for one that is down.
func (m *Manager) Withdraw() {
	m.listening.mu.Lock()
	withdraw := m.listening.withdraw
	m.listening.mu.Unlock()
	if withdraw != nil {
		withdraw()
	}
}

// StopListening closes the listeners for good.
func (m *Manager) StopListening() error {
	m.listening.mu.Lock()
	defer m.listening.mu.Unlock()
	return m.listening.close()
}

func (l *listening) close() (err error) {
	if beacon := l.beacon.Swap(nil); beacon != nil {
		err = beacon.Close()
	}
	for _, listener := range l.listeners {
		err = errors.Join(err, listener.Close())
	}
	return err
}

func (m *Manager) acceptLoop(listener net.Listener) {
	for {
		fdlimit.AwaitRoom(m.ctx)
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			m.config.Logger.Error("cannot accept a connection", "cause", err)
			clock.Sleep(m.ctx, acceptPause)
			continue
		}
		caller := fdlimit.Accepted()
		// While the queue is full this waits, and later connections stay in the kernel's backlog.
		ctx, cancel := context.WithTimeout(m.ctx, m.timeout())
		leave := m.unauthenticated.enter(ctx, cancel)
		if leave == nil || !m.tasks.Go(func() { m.admit(ctx, raw, caller, leave, cancel) }) {
			cancel()
			_ = raw.Close()
			caller.Done()
		}
	}
}

// admit authenticates a connection that is in the first queue, and then serves it.
func (m *Manager) admit(ctx context.Context, raw net.Conn, caller *fdlimit.Conn, leave func(succeeded bool), cancel context.CancelFunc) {
	defer cancel()
	defer caller.Done()
	caller.SetGrace(m.unauthenticated.grace, cancel)
	conn, err := handshake.Accept(ctx, raw, m.policy, m.findKey)
	leave(err == nil)
	switch {
	case err != nil:
	case conn.Claim.Kind == handshake.Stream:
		err = m.deliverStream(ctx, conn, caller)
		conn.DropUnlessDetached()
	default:
		err = m.queueAndAnswer(ctx, conn, caller, cancel)
		conn.DropUnlessDetached()
	}
	// Hang-ups are routine: an agent that was frozen finds the connections that its peers have given up.
	routine := err == nil || isHangUp(err) || errors.Is(err, errs.ErrBusy) || m.ctx.Err() != nil
	if !routine || errors.Is(err, errs.ErrDenied) {
		m.config.Logger.Warn("connection not admitted", "from", raw.RemoteAddr(), "cause", err)
	}
}

// queueAndAnswer makes a dialer wait outside the first queue, which the streams of earlier dialers must pass through.
// If it were refused at once, its next connection would be in their way too.
func (m *Manager) queueAndAnswer(ctx context.Context, conn *handshake.Conn, caller *fdlimit.Conn, evict context.CancelFunc) error {
	caller.SetGrace(m.timeout(), evict)
	deadline, _ := ctx.Deadline()
	waiting, cancel := context.WithDeadline(ctx, deadline.Add(-m.timeout()/4)) // the rest is for the set-up
	defer cancel()
	leave := m.authenticated.enterFromBacklog(waiting, evict)
	if leave == nil {
		return conn.Refuse(errs.New(errs.ErrBusy, "%d peers are connecting", m.authenticated.capacity))
	}
	caller.SetGrace(m.authenticated.grace, evict)
	err := m.answer(ctx, evict, conn, caller)
	leave(err == nil)
	return err
}

// An Incoming is an authenticated dialer's request to join.
type Incoming struct {
	ID handshake.Identity
	wire.Join
	// From is the dialer's IP address. It is not valid for a Unix socket.
	From netip.Addr
	// Asked is a time on [clock.Now] before the dialer sent the request. It may have been held up on the way, and given up since.
	Asked time.Duration
}

// An Answer says what to do with an [Incoming].
type Answer struct {
	// Refusal, if not nil, is sent in place of everything else.
	Refusal error
	Reply   wire.Joined
	// Install, if not nil, asks for a link, and takes it over even if it fails. The dialer hears that the link works only
	// afterwards, so both agents list the peer once Connect returns. On TCP it hears so by the first frame, which must be sent at once.
	Install func(Link) error
}

// answer is the acceptor's half of a set-up.
func (m *Manager) answer(ctx context.Context, cancel context.CancelFunc, conn *handshake.Conn, caller *fdlimit.Conn) error {
	asked := clock.Now()
	if err := errors.Join(conn.Introduce(m.config.Self), wire.Send(conn, m.listTransports(conn))); err != nil {
		return err
	}
	id, err := conn.Identify()
	if err != nil {
		return err
	}
	join, err := wire.Receive[wire.Join](conn)
	if err != nil {
		return err
	}
	unlock, err := m.lockConnect(ctx, id.Instance, cancel)
	if errors.Is(err, errYielded) {
		return wire.Send(conn, wire.Joined{Retry: true})
	} else if err != nil {
		return err
	}
	defer unlock()

	answer, err := m.sessions.Answer(ctx, Incoming{id, join, ipOf(conn.RemoteAddr().String()), asked})
	switch {
	case err != nil:
		return err
	case answer.Refusal != nil:
		return conn.Refuse(answer.Refusal)
	case answer.Install == nil:
		return wire.Send(conn, answer.Reply)
	case join.Session != "":
		caller.Replace()
	default:
		if err := caller.Reserve(); err != nil {
			return conn.Refuse(err)
		}
	}
	return m.acceptTransport(ctx, conn, answer, join.Try)
}
