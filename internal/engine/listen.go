package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/fdlimit"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

// acceptPause follows a failed accept, which usually means that descriptors have run out.
const acceptPause = 50 * time.Millisecond

// NoListen is the Listen of an agent that only dials.
const NoListen = "none"

// listening is how others can reach an agent.
type listening struct {
	mu        sync.Mutex
	listeners []net.Listener // the port, and then the socket in socketDir
	withdraw  func()         // takes the agent out of its directory
}

// Addr returns the address that the agent listens on, or "" if there is none.
func (a *Agent) Addr() string {
	a.listening.mu.Lock()
	defer a.listening.mu.Unlock()
	if a.listening.listeners == nil {
		return ""
	}
	return a.listening.listeners[0].Addr().String()
}

// Ticket returns the text that lets a peer connect to this run, or "" if it does not listen.
func (a *Agent) Ticket() string {
	a.listening.mu.Lock()
	defer a.listening.mu.Unlock()
	if a.listening.listeners == nil {
		return ""
	}
	return a.ticket.Encode()
}

// Listen makes an agent listen that was started with NoListen, and puts it in its directory. It does nothing
// if the agent listens already.
func (a *Agent) Listen(address string) error {
	a.listening.mu.Lock()
	defer a.listening.mu.Unlock()
	switch {
	case a.tasks.Closing():
		return errAgentClosed
	case a.listening.listeners != nil:
		return nil
	}
	if err := a.bind(address); err != nil {
		return err
	}
	if err := a.serve(); err != nil {
		return errors.Join(err, a.listening.undo())
	}
	return nil
}

func (a *Agent) openSocketDir() (err error) {
	if a.config.SocketDir != "" {
		a.socketDir, err = socketdir.Open(a.config.SocketDir)
	}
	return inSocketDir(err)
}

func inSocketDir(err error) error {
	if err == nil {
		return nil
	}
	return errs.InField("SocketDir", fmt.Errorf("Config.SocketDir: %w", err))
}

// bind opens all of the agent's listeners or none, and puts the addresses that reach them in the ticket.
func (a *Agent) bind(address string) error {
	if address == NoListen {
		return nil
	}
	// Go would otherwise accept multipath TCP, and use keep-alives that heartbeats make needless.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	port, err := clofork.Listen(config, "tcp", address)
	if err != nil {
		return err
	}
	a.ticket.Addresses, err = hostaddr.Of(port.Addr(), a.config.Advertise)
	if err != nil {
		return errors.Join(err, port.Close())
	}
	listeners := []net.Listener{port}
	if a.socketDir != "" {
		socket, err := a.socketDir.Listen(a.self.Instance.SocketID())
		if err != nil {
			return errors.Join(inSocketDir(err), port.Close())
		}
		listeners = append(listeners, socket)
	}
	a.listening.listeners = listeners
	return nil
}

// serve starts to accept on what bind has opened.
func (a *Agent) serve() error {
	if a.listening.listeners == nil {
		return nil
	}
	for _, listener := range a.listening.listeners {
		a.spawn(func() { a.acceptLoop(listener) })
	}
	return a.enlist()
}

func (a *Agent) stopListening() error {
	a.listening.mu.Lock()
	defer a.listening.mu.Unlock()
	return a.listening.close()
}

func (l *listening) close() (err error) {
	for _, listener := range l.listeners {
		err = errors.Join(err, listener.Close())
	}
	return err
}

func (l *listening) undo() error {
	err := l.close()
	l.listeners = nil
	return err
}

func (a *Agent) acceptLoop(listener net.Listener) {
	for {
		fdlimit.AwaitRoom(a.ctx)
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			a.config.Logger.Error("cannot accept a connection", "cause", err)
			clock.Sleep(a.ctx, acceptPause)
			continue
		}
		caller := fdlimit.Arrive()
		// While the lobby is full this waits, and later callers queue in the kernel.
		ctx, cancel := context.WithTimeout(a.ctx, a.config.PeerTimeout)
		leave := a.strangers.await(ctx, cancel)
		if leave == nil || !a.spawn(func() { a.admit(ctx, raw, caller, leave, cancel) }) {
			cancel()
			_ = raw.Close()
			caller.Leave()
		}
	}
}

func (a *Agent) admit(ctx context.Context, raw net.Conn, caller *fdlimit.Caller, leaveStrangers func(passed bool), cancel context.CancelFunc) {
	defer cancel()
	defer caller.Leave()
	caller.Allow(a.strangers.stay, cancel)
	conn, err := handshake.Accept(ctx, raw, a.policy, a.findKey)
	leaveStrangers(err == nil)
	switch {
	case err != nil:
	case conn.Claim.Kind == handshake.Stream:
		err = a.handOver(conn)
	default:
		err = a.answerInTurn(ctx, conn, caller, cancel)
		conn.Drop()
	}
	// An agent that wakes finds the calls that its peers have given up.
	routine := err == nil || isHangUp(err) || errors.Is(err, errs.ErrBusy) || a.ctx.Err() != nil
	if !routine || errors.Is(err, errs.ErrDenied) {
		a.config.Logger.Warn("connection not admitted", "from", raw.RemoteAddr(), "cause", err)
	}
}

// answerInTurn has a joiner queue outside the first lobby, which the streams of earlier joiners have to pass. If it were
// sent away at once, its next call would be in their way too.
func (a *Agent) answerInTurn(ctx context.Context, conn *handshake.Conn, caller *fdlimit.Caller, turnOut context.CancelFunc) error {
	caller.Allow(a.config.PeerTimeout, turnOut)
	deadline, _ := ctx.Deadline()
	queueing, cancel := context.WithDeadline(ctx, deadline.Add(-a.config.PeerTimeout/4)) // the rest is for the set-up
	defer cancel()
	leave := a.joiners.queue(queueing, turnOut)
	if leave == nil {
		return conn.Refuse(errs.New(errs.ErrBusy, "%d peers are connecting", a.joiners.places))
	}
	caller.Allow(a.joiners.stay, turnOut)
	err := a.answer(ctx, turnOut, conn, caller)
	leave(err == nil)
	return err
}

// findKey decides who may come in.
func (a *Agent) findKey(kind, setupID string) ([]byte, error) {
	own, ok := a.ownCredential()
	switch {
	case kind == handshake.Ticket:
		return a.ticket.Key[:], nil
	case kind == handshake.Stream:
		return a.streamKey(setupID)
	case ok && kind == own.Kind:
		return own.Key, nil
	case a.listedKey != nil && kind == handshake.Listed:
		return a.listedKey, nil
	case own.Kind == handshake.Secret:
		return nil, errs.New(errs.ErrDenied, "the agent admits only those with its ticket or its secret")
	case own.Kind == handshake.Local, a.listedKey != nil && kind == handshake.Secret:
		return nil, errs.New(errs.ErrDenied, "the agent has no secret: set FERRY_SECRET there too")
	default:
		return nil, errs.New(errs.ErrDenied, "the agent has no secret, and admits only those with its ticket")
	}
}
