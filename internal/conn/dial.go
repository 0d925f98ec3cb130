package conn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// The pause between two dials doubles from the first of these to the second.
const (
	MinRetryPause = 2 * time.Millisecond
	MaxRetryPause = 250 * time.Millisecond
)

// maxHangUps is how many hang-ups end a Connect.
const maxHangUps = 5

// Connect dials again if a [JoinFunc] fails with one of these.
var (
	ErrSessionGone = errors.New("the other agent has ended the session")
	ErrNotResumed  = errors.New("the session could not be resumed")
)

// ErrInstanceGone marks a redial that has shown the instance to be no longer at its address.
var ErrInstanceGone = errors.New("that instance no longer answers")

var (
	errHungUp    = errors.New("the other end has hung up")
	errEntryGone = errors.New("the directory entry has gone")
)

// A JoinFunc is the engine's part of a dial. It is called with the connect lock for the instance that has answered, and
// must not keep the Outgoing.
type JoinFunc func(context.Context, *Outgoing) error

// An Outgoing is a connection on which the acceptor has identified itself.
type Outgoing struct {
	ID handshake.Identity
	// Target is the one that was dialed, with what has been learnt of it.
	Target *Target
	// BetterThan, if the caller sets it, has Join try only the transports that come before the one of that name.
	BetterThan string

	manager *Manager
	conn    *handshake.Conn
	offered wire.Transports
}

// Join asks the acceptor for a session and, unless join.Linked is set, makes a link. It returns the reply even with an
// error. That has a session if it was only the link that failed.
//
// If the connection fails or ctx ends at the last step, the acceptor may be using its end of the link already. Join then
// passes this end to discard, which must close it.
func (o *Outgoing) Join(ctx context.Context, join wire.Join, discard func(*transport.Link)) (wire.Joined, Link, error) {
	n := &negotiation{Outgoing: o, join: join, discard: discard}
	if err := o.conn.Introduce(o.manager.config.Self); err != nil {
		return wire.Joined{}, Link{}, err
	}
	if join.Linked {
		err := n.sendJoin(nil)
		return n.joined, Link{}, err
	}
	n.rails = o.findRails()
	link, err := n.run(ctx)
	return n.joined, link, err
}

// Connect is [Manager.ConnectTarget] for a ticket, an address or a name in the directory.
func (m *Manager) Connect(ctx context.Context, where string, join JoinFunc) error {
	where = strings.TrimSpace(where)
	if m.config.Directory != nil && directory.CheckName(where) == nil {
		return m.connectName(ctx, where, join)
	}
	t, err := m.ParseTarget(where)
	if err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	if err := m.ConnectTarget(ctx, t, join); err != nil {
		return fmt.Errorf("connect to %s: %w", strings.Join(t.Addresses, ","), err)
	}
	return nil
}

func (m *Manager) connectName(caller context.Context, name string, join JoinFunc) error {
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	err := errEntryGone
	for errors.Is(err, errEntryGone) { // each instance that holds the name, until one is alive
		err = m.connectEntry(ctx, name, join)
	}
	if err == nil {
		return nil
	}
	if m.tasks.Closing() {
		err = ErrAgentClosed
	}
	if len(name) >= wire.CredentialLength { // it may be a ticket that has lost its slashes
		name = name[:maxQuotedName/2] + "..."
	}
	return fmt.Errorf("connect to %q: %w", name, err)
}

// connectEntry connects to the instance that holds a name. It fails with errEntryGone if that turns out to be dead.
func (m *Manager) connectEntry(ctx context.Context, name string, join JoinFunc) error {
	e, err := m.config.Directory.Find(ctx, directory.Agents, name)
	if err != nil {
		return err
	}
	// An agent with a credential of its own trusts no other, or whoever can write an entry could be its peer.
	credential, ok := m.ownCredential()
	switch {
	case !ok && e.Key == nil:
		return errs.New(errs.ErrDenied, "that agent has a secret or TLS, and this one has neither: set FERRY_SECRET here too")
	case !ok:
		credential = handshake.Credential{Kind: handshake.Listed, Key: e.Key}
	}
	failure := m.ConnectTarget(ctx, &Target{Addresses: e.Addresses, Instance: &e.Instance, credential: credential}, join)
	if failure == nil || ctx.Err() != nil {
		return failure
	}
	switch live, err := m.config.Directory.IsLive(ctx, e); {
	case err != nil:
		return fmt.Errorf("%w; and then %w", failure, err)
	case live:
		return failure
	default:
		return errEntryGone
	}
}

// ConnectTarget dials until join succeeds, a failure is not temporary, or the peer timeout has passed.
func (m *Manager) ConnectTarget(caller context.Context, t *Target, join JoinFunc) error {
	if !m.tasks.Acquire() {
		return ErrAgentClosed
	}
	defer m.tasks.Release()
	ctx, cancel := context.WithTimeout(caller, m.timeout())
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()

	err := m.dialWithRetries(ctx, t, join)
	switch deadline, _ := ctx.Deadline(); {
	case err == nil:
		return nil
	case m.tasks.Closing():
		return ErrAgentClosed
	case !time.Now().Before(deadline):
		<-ctx.Done() // a dial can see the deadline just before the context does
	}
	switch {
	case caller.Err() != nil:
		return caller.Err()
	case errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrLimit):
		return err
	case ctx.Err() != nil && !errors.Is(err, errs.ErrBusy):
		return errs.New(errs.ErrPeerLost, "no answer within %v", m.timeout())
	default:
		return errs.New(errs.ErrPeerLost, "%w", err)
	}
}

func (m *Manager) dialWithRetries(ctx context.Context, t *Target, join JoinFunc) error {
	for pause, hangUps := MinRetryPause, 0; ; pause = min(2*pause, MaxRetryPause) {
		began := clock.Now()
		err := m.dial(ctx, t, nil, join)
		again := isTemporary(err)
		if errors.Is(err, errs.ErrBusy) {
			// The wait for that answer shows how long the agent's backlog is. Coming straight back would keep it so,
			// and the streams of the dialers that have been admitted wait in it too.
			pause = max(pause, min(2*(clock.Now()-began), m.BaseTimeout()/8))
		}
		if !again && isHangUp(err) {
			hangUps++
			again = hangUps < maxHangUps
		}
		if !again || !SleepBetween(ctx, pause/2, 3*pause/2) {
			return err
		}
	}
}

// SleepBetween is [clock.Sleep] for a random time, so that many dialers do not retry in step.
func SleepBetween(ctx context.Context, least, most time.Duration) bool {
	return clock.Sleep(ctx, least+rand.N(most-least))
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// isTemporary reports whether another dial may well get further.
func isTemporary(err error) bool {
	return isAny(err, errYielded, ErrSessionGone, ErrNotResumed, errs.ErrBusy)
}

// isHangUp reports whether the other end has closed a connection with no reply. An agent does that to its slowest
// connection when it has too many, but so may a server that is no agent.
func isHangUp(err error) bool {
	return isAny(err, errHungUp, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}

// isGone reports whether the failures all show that the instance is not where it was dialed.
func isGone(failures ...error) bool {
	for _, err := range failures {
		if !isAny(err, syscall.ECONNREFUSED, errs.ErrDenied, os.ErrNotExist) {
			return false
		}
	}
	return true
}

// A redial is a dial to an agent that is, or was, a peer.
type redial struct {
	instance wire.InstanceID
	urgent   bool
}

// Redial dials once, and accepts only the given instance. It should be urgent while a session depends on it.
func (m *Manager) Redial(ctx context.Context, t *Target, instance wire.InstanceID, urgent bool, join JoinFunc) error {
	return m.dial(ctx, t, &redial{instance, urgent}, join)
}

// A dialResult is a connection to the right agent, or a refusal that holds for all of its addresses.
type dialResult struct {
	Outgoing
	refusal error
}

func (r dialResult) close() {
	if r.conn != nil {
		r.conn.DropUnlessDetached()
	}
}

// dial tries the target's rails and addresses once, in order but overlapping, and joins on the first at which the agent answers.
// For a first dial, re is nil.
func (m *Manager) dial(ctx context.Context, t *Target, re *redial, join JoinFunc) error {
	var rails []multirail.Rail
	if re != nil {
		rails = t.rails.ByPreference()
	}
	attempts, timeout := len(rails)+len(t.Addresses), m.BaseTimeout()
	if m.socketDir != "" && t.Instance != nil && (t.bySocketDir || !t.Reached) {
		attempts++
	}
	if re != nil && re.urgent {
		timeout /= TicksPerTimeout
	}
	headStart := func(attempt int) time.Duration {
		switch attempt {
		case len(rails) + len(t.Addresses) - 1:
			return timeout / 8 // the socket has no TCP to fall back on, so an address is worth a wait
		case len(rails) - 1:
			return min(handshake.HeadStart, timeout) // a refusal at the address may end the session
		}
		return min(handshake.HeadStart, timeout/time.Duration(2*attempts))
	}
	// While a rail is answering, a refusal at the address may be only a firewall's, on the way round an interface that is down.
	var answering atomic.Int32
	first, release, failures := parallel.First(ctx, attempts, headStart, func(ctx context.Context, attempt int) (dialResult, error) {
		var result dialResult
		var err error
		if attempt < len(rails) {
			result, err = m.attemptRail(ctx, t, rails[attempt], re, &answering)
		} else {
			result, err = m.attempt(ctx, t.reachedBy(attempt-len(rails)), re)
		}
		switch {
		case errors.Is(err, errs.ErrBusy):
			return dialResult{refusal: err}, nil
		case t.wasReachedBy(attempt-len(rails)) && isGone(err) && answering.Load() == 0:
			return dialResult{refusal: fmt.Errorf("%w: %w", ErrInstanceGone, err)}, nil
		}
		return result, err
	}, dialResult.close)
	if release == nil {
		err := t.explain(failures[len(rails):], re != nil)
		if re != nil && isGone(failures...) {
			err = fmt.Errorf("%w: %w", ErrInstanceGone, err)
		}
		return err
	}
	defer release()
	defer first.close()
	if first.refusal != nil {
		return first.refusal
	}
	unlock, err := m.lockConnect(ctx, first.ID.Instance, nil)
	if err != nil {
		return err
	}
	defer unlock()
	return join(ctx, &first.Outgoing)
}

// A connectFunc opens a connection to an agent's port.
type connectFunc func(context.Context) (net.Conn, error)

// attempt tries the way by which the target is marked as reached.
func (m *Manager) attempt(ctx context.Context, t *Target, re *redial) (dialResult, error) {
	var raw net.Conn
	var err error
	if t.bySocketDir {
		raw, err = m.socketDir.Dial(ctx, t.Instance.SocketID())
	} else {
		raw, err = m.open(ctx, re, func(ctx context.Context) (net.Conn, error) { return dialTCP(ctx, t.Addresses[0]) })
	}
	if err != nil {
		return dialResult{}, err
	}
	return m.greet(ctx, raw, t, t.credential, re)
}

// attemptRail counts itself as answering from when it has a connection, unless that fails.
func (m *Manager) attemptRail(ctx context.Context, t *Target, rail multirail.Rail, re *redial, answering *atomic.Int32) (dialResult, error) {
	raw, err := m.open(ctx, re, func(ctx context.Context) (net.Conn, error) { return dialRail(ctx, rail, 0) })
	if err != nil {
		return dialResult{}, err
	}
	answering.Add(1)
	result, err := m.greet(ctx, raw, t, t.credential.BoundTo(re.instance), re)
	if err != nil {
		answering.Add(-1)
	}
	return result, err
}

func (m *Manager) open(ctx context.Context, re *redial, connect connectFunc) (net.Conn, error) {
	if re != nil && re.urgent {
		return m.connectEachTick(ctx, connect)
	}
	return connect(ctx)
}

// greet runs the handshake on raw, and checks who has answered.
func (m *Manager) greet(ctx context.Context, raw net.Conn, t *Target, credential handshake.Credential, re *redial) (r dialResult, err error) {
	r.manager, r.Target = m, t
	r.conn, err = handshake.Dial(ctx, raw, m.policy.ForAddress(t.Addresses[0]), credential)
	if err != nil {
		return r, err
	}
	r.ID, err = r.conn.Identify()
	if err == nil && ((t.Instance != nil && r.ID.Instance != *t.Instance) || (re != nil && r.ID.Instance != re.instance)) {
		err = errs.New(errs.ErrDenied, "agent %q answered, but it is not the instance that the credential is for", r.ID.Name)
	}
	if err == nil {
		r.offered, err = wire.Receive[wire.Transports](r.conn)
	}
	if err != nil {
		r.close()
	}
	return r, err
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return clofork.Dialer{KeepAlive: -1}.DialContext(ctx, "tcp", address)
}

// connectEachTick starts another connection each tick, until one succeeds or fails. After an outage, TCP would send its
// own next SYN too late to save a session.
func (m *Manager) connectEachTick(ctx context.Context, connect connectFunc) (net.Conn, error) {
	type outcome struct {
		raw net.Conn
		err error
	}
	tick := func(int) time.Duration { return m.BaseTimeout() / TicksPerTimeout }
	first, release, _ := parallel.First(ctx, TicksPerTimeout, tick, func(ctx context.Context, _ int) (outcome, error) {
		raw, err := connect(ctx)
		return outcome{raw, err}, nil
	}, func(late outcome) {
		if late.err == nil {
			_ = late.raw.Close()
		}
	})
	release()
	return first.raw, first.err
}
