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

// farewell bounds the wait for the others to hear of the end.
const farewell = 10 * time.Second

type kind string

const (
	hello   kind = "hello"   // to rank 0, with Terms
	welcome kind = "welcome" // from rank 0, with Rank
	full    kind = "full"    // from rank 0, which has no room
	data    kind = "data"
	end     kind = "end" // with a Reason, unless all went well
)

type message struct {
	Kind   kind
	Terms  map[string]string `json:",omitempty"`
	Rank   int               `json:",omitempty"`
	Body   json.RawMessage   `json:",omitempty"`
	Reason string            `json:",omitempty"`
}

func tell(ctx context.Context, peer *ferry.Peer, m message) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return peer.Notify(ctx, text)
}

// These are the verdicts that are no failure of another's.
var (
	errOver = errors.New("the run is over")
	errDeaf = errors.New("this process has left")
)

// A Team is one process's part in it. Its methods are for one goroutine.
type Team struct {
	Rank, Size int

	agent  *ferry.Agent
	terms  map[string]string
	ctx    context.Context
	cancel context.CancelCauseFunc

	// The listener has these to itself until it closes complete or, for the verdict, deaf.
	members  []member // by rank on rank 0, and elsewhere just rank 0
	verdict  error
	complete chan struct{}
	deaf     chan struct{}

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
	t := &Team{Rank: rank, Size: c.Size, agent: agent, terms: c.terms(), complete: make(chan struct{}), deaf: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.listening, t.stopListening = context.WithCancelCause(context.WithoutCancel(ctx))
	return t
}

// Context ends with the one that the team met under, or when the run does.
func (t *Team) Context() context.Context { return t.ctx }

// Send passes a value as JSON. It must be received before the next one is sent to that rank.
func (t *Team) Send(rank int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	err = tell(t.ctx, t.members[rank].peer, message{Kind: data, Body: body})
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

// Leave takes this process's failure, if it has one, and returns the team's: the first that rank 0 has heard of.
// Call it before closing anything that the others use, or they may blame that.
func (t *Team) Leave(own error) error {
	if t.agent == nil {
		return own
	}
	if t.ctx.Err() != nil {
		own = context.Cause(t.ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), farewell)
	defer cancel()
	last := message{Kind: end}
	if own != nil {
		last.Reason = fmt.Sprintf("rank %d: %v", t.Rank, own)
	}
	if t.Rank > 0 && t.listening.Err() == nil {
		_ = tell(ctx, t.members[0].peer, last) // the listener notices if rank 0 has gone
		select {
		case <-t.deaf:
		case <-ctx.Done():
		}
	}
	t.stopListening(errDeaf)
	<-t.deaf
	t.watchers.Wait()
	switch {
	case errors.Is(t.verdict, errDeaf):
	case errors.Is(t.verdict, errOver):
		own = nil
	default:
		own, last.Reason = t.verdict, t.verdict.Error()
	}
	if t.Rank == 0 {
		var telling sync.WaitGroup
		for _, m := range t.members[1:] {
			telling.Go(func() { _ = tell(ctx, m.peer, last) }) // one that is lost needs no telling
		}
		telling.Wait()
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

// listen hears all that is queued before it heeds a loss, since a member's last words say why.
func (t *Team) listen() {
	defer close(t.deaf)
	for t.verdict == nil {
		if note, err := t.agent.NextNotification(t.listening); err == nil {
			t.verdict = t.hear(note)
		} else {
			t.verdict = cmp.Or(context.Cause(t.listening), err)
		}
	}
	t.stopListening(t.verdict)
	t.cancel(t.verdict)
}

// hear returns the verdict, if the message makes one.
func (t *Team) hear(note ferry.Notification) error {
	var m message
	err := json.Unmarshal(note.Data, &m)
	rank := slices.IndexFunc(t.members, func(m member) bool { return m.peer == note.From })
	switch {
	case rank < 0 && m.Kind == hello && t.Rank == 0:
		return t.greet(note.From, m.Terms)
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
	return fmt.Errorf("rank %d has spoken out of turn", rank)
}
