package weights

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const (
	maxName = 200
	// firstLook bounds a constructor's wait for a tracker that may not be there.
	firstLook = 2 * time.Second
)

// A role is what a publisher or a subscriber adds to a member. Its methods are called under the member's lock.
type role interface {
	receive(from *ferry.Peer, m *message)
	// greet sends the member's state to a tracker.
	greet(tracker *ferry.Peer)
	// detached says that the tracker is gone.
	detached(cause error)
	// describe fills in the rest of the member's card.
	describe(*card)
}

// A member is what publishers and subscribers have in common: messages, a card, and the tracker, which is rank 0.
type member struct {
	*finder
	role     role
	self     contact
	mappable bool
	out      outbox

	ctx       context.Context // its cause is an ErrClosed
	cancel    context.CancelCauseFunc
	tasks     sync.WaitGroup
	unhandle  func()
	closeOnce sync.Once

	// mu guards the role's state too.
	mu            sync.Mutex
	changed       chan struct{} // is closed and replaced by wake
	card, catalog blob
	tracker       *session // nil unless one has answered
	looked        bool     // the first look for it is over
	lookErr       error
	sighted       []contact // the subscribers that answered in the latest round of that
}

// A session is another member, for as long as its peer is not lost.
type session struct {
	peer *ferry.Peer
	contact
	done <-chan struct{}
}

func newSession(peer *ferry.Peer, c contact) session { return session{peer, c, peer.Done()} }

func topicOf(name string) string   { return "ferry.weights/" + name }
func cardOf(name string) string    { return topicOf(name) + "/card" }
func catalogOf(name string) string { return topicOf(name) + "/catalog" }

// sentinelOf names an empty share that lasts as long as a member and its agent.
func sentinelOf(id string) string { return "ferry.weights/" + id }

func newMember(agent *ferry.Agent, name string, d Discovery, mappable bool) (*member, error) {
	f, err := newFinder(agent, name, d)
	if err != nil {
		return nil, err
	}
	m := &member{finder: f, self: contact{ID: rand.Text(), Ticket: agent.Ticket()}, mappable: mappable, changed: make(chan struct{})}
	m.out = outbox{topic: topicOf(name), from: &m.self, waiting: make(map[*ferry.Peer]*message)}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	return m, nil
}

// start lets others find the member. After a failure, the member must be closed.
func (m *member) start(r role) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.role = r
	var err error
	m.unhandle, err = m.agent.Handle(topicOf(m.name), m.handle)
	if err != nil {
		return errs.New(errs.ErrExists, "the agent has a publisher or subscriber of that name")
	}
	sentinel, err := m.agent.Share(ferry.List{}, ferry.ShareOptions{Name: sentinelOf(m.self.ID), Access: ferry.Read})
	if err != nil {
		return err
	}
	m.tasks.Go(func() {
		defer func() { _ = sentinel.Close() }() // it cannot fail
		select {
		case <-sentinel.Done():
			m.cancel(errs.New(errs.ErrClosed, "the agent has been closed"))
		case <-m.ctx.Done():
		}
	})
	return m.showCard()
}

// close calls last under the lock, once no message can be handled and no task can start.
func (m *member) close(last func()) {
	m.closeOnce.Do(func() {
		m.mu.Lock()
		m.cancel(errs.ErrClosed)
		m.card.close()
		m.catalog.close()
		last()
		if m.tracker != nil {
			m.out.bye(m.tracker.peer)
		}
		m.mu.Unlock()
		m.tasks.Wait()
		m.out.flush()
		if m.unhandle != nil {
			m.unhandle()
		}
	})
}

func (m *member) showCard() error {
	if m.ctx.Err() != nil {
		return context.Cause(m.ctx)
	}
	c := card{contact: m.self}
	if m.tracker != nil {
		c.Tracker = m.tracker.Ticket
	}
	m.role.describe(&c)
	return m.card.set(m.agent, cardOf(m.name), c)
}

func (m *member) handle(n ferry.Notification) {
	var msg message
	if json.Unmarshal(n.Data, &msg) != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return
	}
	defer m.wake()
	if msg.Invite && m.tracker == nil {
		m.role.greet(n.From)
	}
	if (msg.Offer != nil || msg.Outcome != nil) && m.tracker == nil && !msg.Bye {
		m.tracker = new(newSession(n.From, msg.From))
		m.role.greet(n.From) // the state may have changed since the greeting that this answers
		_ = m.showCard()     // without it, others need another way to the tracker
	}
	fromTracker := m.tracker != nil && m.tracker.ID == msg.From.ID
	if !fromTracker && (msg.Offer != nil || msg.Outcome != nil) {
		m.out.bye(n.From) // it is a second trainer
		return
	}
	m.role.receive(n.From, &msg)
	if fromTracker && msg.Bye {
		m.detach(errs.New(errs.ErrRevoked, "the publisher's rank 0 has closed"))
	}
}

// join keeps the member attached to a tracker whenever there is one. It waits for the first look, and fails if no seed can ever work.
func (m *member) join() error {
	m.tasks.Go(func() {
		for m.ctx.Err() == nil {
			m.look()
			m.stay()
		}
	})
	ctx, cancel := context.WithTimeout(m.ctx, firstLook)
	defer cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.await(ctx, func() bool { return m.looked || m.tracker != nil }) // looking goes on
	if errs.IsPermanent(m.lookErr) {
		return m.lookErr
	}
	return nil
}

// look greets every tracker that it finds, until one answers.
func (m *member) look() {
	ctx, stop := m.until(m.ctx, func() bool { return m.tracker != nil })
	defer stop()
	s := m.scan(ctx)
	defer s.close()
	greeted := false
	for ctx.Err() == nil {
		pause := s.round()
		var sighted []contact
		for seen := range s.sightings(pause) {
			if seen.Layout != "" {
				sighted = append(sighted, seen.contact)
			}
			m.mu.Lock()
			if seen.IsTracker && m.tracker == nil && m.ctx.Err() == nil {
				m.role.greet(seen.peer)
				greeted = true
			}
			m.mu.Unlock()
		}
		slices.SortFunc(sighted, func(a, b contact) int { return cmp.Compare(a.ID, b.ID) })
		m.mu.Lock()
		if !slices.Equal(sighted, m.sighted) {
			m.sighted = sighted
			_ = m.showCard() // without it, others need another way to those
		}
		m.looked = m.looked || (s.idle() && !greeted)
		if m.tracker == nil && s.err != nil {
			m.lookErr = s.err
		}
		m.wake()
		m.mu.Unlock()
		s.rest()
	}
}

// stay returns when the member has no tracker.
func (m *member) stay() {
	m.mu.Lock()
	tracker := m.tracker
	m.lookErr = nil
	m.mu.Unlock()
	if tracker == nil {
		return
	}
	ctx, stop := m.until(m.ctx, func() bool { return m.tracker != tracker })
	defer stop()
	select {
	case <-ctx.Done():
	case <-tracker.done:
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.tracker == tracker {
			m.detach(errs.New(errs.ErrPeerLost, "the publisher's rank 0, %q, is gone", tracker.peer.Name()))
		}
	}
}

func (m *member) detach(cause error) {
	m.tracker = nil
	m.role.detached(cause)
	_ = m.showCard() // the old one only sends others to a tracker that is gone
	m.wake()
}

// wake has every await check its condition again.
func (m *member) wake() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// await is called under the lock, which it gives up while the condition does not hold.
func (m *member) await(ctx context.Context, condition func() bool) error {
	for !condition() {
		if m.ctx.Err() != nil {
			return context.Cause(m.ctx)
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-m.ctx.Done():
		}
		m.mu.Lock()
	}
	return nil
}

// until returns a context that ends once a condition holds, or the member closes.
func (m *member) until(parent context.Context, condition func() bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer cancel()
		m.mu.Lock()
		defer m.mu.Unlock()
		_ = m.await(ctx, func() bool { return ctx.Err() != nil || condition() })
	}()
	return ctx, cancel
}

func failed(err error, operation, name string) error {
	return fmt.Errorf("weights: %s %.64q: %w", operation, name, err)
}
