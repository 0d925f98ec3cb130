// Package team gathers processes that were started alike into a team, with ranks in order of arrival. Rank 0
// leads: it can talk to every other, and they only to it. If any fails or is lost, all learn the same reason.
//
// It uses only the public API, through an agent of its own.
package team

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
)

// messageTimeout bounds the wait for a hello to be answered, and for the others
// to learn of the end.
const messageTimeout = 10 * time.Second

type kind string

const (
	hello   kind = "hello"   // to rank 0, with Settings
	welcome kind = "welcome" // from rank 0, with Rank
	full    kind = "full"    // from rank 0, which has no room
	data    kind = "data"
	end     kind = "end" // with a Reason, unless all went well
)

type message struct {
	Kind     kind
	Settings map[string]string `json:"Terms,omitempty"`
	Rank     int               `json:",omitempty"`
	Body     json.RawMessage   `json:",omitempty"`
	Reason   string            `json:",omitempty"`
}

func send(ctx context.Context, peer *ferry.Peer, m message) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return peer.Notify(ctx, text)
}

// These are the outcomes that are not another process's failure.
var (
	errOver = errors.New("the run is over")
	errLeft = errors.New("this process has left")
)

// A Team is one process's part in it. Its methods are for one goroutine.
type Team struct {
	Rank, Size int

	agent    *ferry.Agent
	settings map[string]string
	ctx      context.Context
	cancel   context.CancelCauseFunc

	// The listener owns these until it closes complete or, for the outcome,
	// stopped.
	members  []member // by rank on rank 0, and elsewhere just rank 0
	outcome  error
	complete chan struct{}
	stopped  chan struct{}

	listening     context.Context
	stopListening context.CancelCauseFunc
	watchers      sync.WaitGroup
}

type member struct {
	peer  *ferry.Peer
	inbox chan json.RawMessage
}

// Alone returns a team of one.
func Alone(ctx context.Context) *Team { return &Team{Size: 1, ctx: ctx} }

func newTeam(ctx context.Context, agent *ferry.Agent, rank int, c Config) *Team {
	t := &Team{Rank: rank, Size: c.Size, agent: agent, settings: c.settings(), complete: make(chan struct{}), stopped: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.listening, t.stopListening = context.WithCancelCause(context.WithoutCancel(ctx))
	return t
}

// Context ends with the one that the team was formed under, or when the run
// does.
func (t *Team) Context() context.Context { return t.ctx }

// Send passes a value as JSON. It must be received before the next one is sent to that rank.
func (t *Team) Send(rank int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	err = send(t.ctx, t.members[rank].peer, message{Kind: data, Body: body})
	if errors.Is(err, ferry.ErrPeerLost) {
		return gone(rank, err)
	}
	return err
}

func gone(rank int, cause error) error { return fmt.Errorf("rank %d is gone: %w", rank, cause) }

// Receive waits for a value from a rank.
func (t *Team) Receive(rank int, value any) error {
	select {
	case body := <-t.members[rank].inbox:
		return json.Unmarshal(body, value)
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}

// Leave takes this process's failure, if it has one, and returns the team's:
// the first that rank 0 has learnt of. Call it before closing anything that the
// others use, or they may report that instead.
func (t *Team) Leave(own error) error {
	if t.agent == nil {
		return own
	}
	if t.ctx.Err() != nil {
		own = context.Cause(t.ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), messageTimeout)
	defer cancel()
	last := message{Kind: end}
	if own != nil {
		last.Reason = fmt.Sprintf("rank %d: %v", t.Rank, own)
	}
	if t.Rank > 0 && t.listening.Err() == nil {
		_ = send(ctx, t.members[0].peer, last) // the listener notices if rank 0 has gone
		select {
		case <-t.stopped:
		case <-ctx.Done():
		}
	}
	t.stopListening(errLeft)
	<-t.stopped
	t.watchers.Wait()
	switch {
	case errors.Is(t.outcome, errLeft):
	case errors.Is(t.outcome, errOver):
		own = nil
	default:
		own, last.Reason = t.outcome, t.outcome.Error()
	}
	if t.Rank == 0 {
		var sending sync.WaitGroup
		for _, m := range t.members[1:] {
			sending.Go(func() { _ = send(ctx, m.peer, last) }) // one that is lost needs no telling
		}
		sending.Wait()
	}
	return errors.Join(own, t.agent.Close())
}

// admit makes a peer the next member.
func (t *Team) admit(peer *ferry.Peer) {
	rank := len(t.members)
	t.members = append(t.members, member{peer, make(chan json.RawMessage, 1)})
	t.watchers.Go(func() {
		select {
		case <-peer.Done():
			t.stopListening(gone(rank, cmp.Or(peer.Err(), ferry.ErrPeerLost)))
		case <-t.listening.Done():
		}
	})
}

// listen handles all that is queued before it acts on a loss, since a member's
// last message says why.
func (t *Team) listen() {
	defer close(t.stopped)
	for t.outcome == nil {
		if notification, err := t.agent.NextNotification(t.listening); err == nil {
			t.outcome = t.handle(notification)
		} else {
			t.outcome = cmp.Or(context.Cause(t.listening), err)
		}
	}
	t.stopListening(t.outcome)
	t.cancel(t.outcome)
}

// handle returns the outcome, if the message decides it.
func (t *Team) handle(notification ferry.Notification) error {
	var m message
	err := json.Unmarshal(notification.Data, &m)
	rank := slices.IndexFunc(t.members, func(m member) bool { return m.peer == notification.From })
	switch {
	case rank < 0 && m.Kind == hello && t.Rank == 0:
		return t.handleHello(notification.From, m.Settings)
	case rank < 0:
		return nil
	case m.Kind == end && m.Reason == "":
		return errOver
	case m.Kind == end:
		return errors.New(m.Reason)
	case m.Kind == data && err == nil && len(t.members[rank].inbox) == 0:
		t.members[rank].inbox <- m.Body
		return nil
	}
	return fmt.Errorf("rank %d has sent an unexpected message", rank)
}
