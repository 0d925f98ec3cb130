package engine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An EventKind says what has happened.
type EventKind uint8

// The kinds of event. The root package documents them, and has the same numbers.
const (
	PeerJoined EventKind = 1 + iota
	PeerLeft
	CopyFailed
)

// An Event is news of a peer.
type Event struct {
	Kind         EventKind
	Peer         *Peer
	Err          error
	Share        string
	Notification []byte
	Missed       int

	notificationsBefore uint64
}

// An eventQueue is the queue of events. Many programs never read it, so it drops the oldest rather than
// hold anyone up.
type eventQueue struct {
	mu      sync.Mutex
	events  []Event
	missed  int
	changed chan struct{} // made by a reader that waits

	notificationsBefore uint64 // of the event that was read last
}

// post queues an event, and counts some that never got this far.
func (a *Agent) post(e Event, omitted int) {
	q, limit := &a.events, a.config.Limits.Events
	q.mu.Lock()
	defer q.mu.Unlock()
	q.missed += omitted
	e.notificationsBefore = a.inboxes[ApplicationChannel].delivered.Load()
	// A peer that fails again and again can take only a quarter of the room.
	if e.Kind == CopyFailed && e.Peer.failuresQueued >= limit/4 {
		q.take(slices.IndexFunc(q.events, func(old Event) bool { return old.Kind == CopyFailed && old.Peer == e.Peer }))
		q.missed++
	} else if len(q.events) >= limit {
		q.take(0)
		q.missed++
	}
	q.events = append(q.events, e)
	if e.Kind == CopyFailed {
		e.Peer.failuresQueued++
	}
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

func (q *eventQueue) take(i int) Event {
	e := q.events[i]
	copy(q.events[1:], q.events[:i]) // the earlier ones move, since there mostly are none
	q.events[0], q.events = (Event{}), q.events[1:]
	if e.Kind == CopyFailed {
		e.Peer.failuresQueued--
	}
	return e
}

// NextEvent returns the oldest event. One that is queued is returned even if ctx is done.
func (a *Agent) NextEvent(ctx context.Context) (Event, error) {
	q := &a.events
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		switch {
		case a.tasks.Closing():
			return Event{}, errAgentClosed
		case len(q.events) > 0:
			e := q.take(0)
			e.Missed, q.missed, q.notificationsBefore = q.missed, 0, e.notificationsBefore
			return e, nil
		case ctx.Err() != nil:
			return Event{}, ctx.Err()
		case q.changed == nil:
			q.changed = make(chan struct{})
		}
		changed := q.changed
		q.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-a.ctx.Done():
		}
		q.mu.Lock()
	}
}

// NotificationsBeforeEvent returns how many of the application's notifications arrived before the event that NextEvent
// returned last. With it, the only reader of both queues can merge them in order.
func (a *Agent) NotificationsBeforeEvent() uint64 {
	a.events.mu.Lock()
	defer a.events.mu.Unlock()
	return a.events.notificationsBefore
}

// A failure is a report that has yet to be answered. Reports tell an owner of the copies that it may be waiting for in vain.
type failure struct {
	wire.Report
	cause error
}

// reportFailure is called under the peer's lock, as a transfer ends with an error. Nobody waits for a read
// that has no notification.
func (p *Peer) reportFailure(r *Request, notification []byte, notifies bool) {
	if p.err != nil || r.nested || (r.kind != kindWrite && (r.kind != kindRead || !notifies)) {
		return
	}
	if len(p.failures) >= p.agent.config.Limits.Events {
		p.failures[len(p.failures)-1].Omitted++
		return
	}
	_, remote := r.plan.Sides()
	p.reportsMade++
	p.failures = append(p.failures, failure{cause: r.err, Report: wire.Report{
		Serial:       p.reportsMade,
		Share:        remote.Regions()[0].ShareID,
		Notification: bytes.Clone(notification[:min(len(notification), wire.MaxReportedNotification)]),
	}})
	if len(p.failures) == 1 {
		p.agent.tasks.Go(p.sendReports)
	}
}

// sendReports runs while there are any. The failure is often a broken link, so it tries each until it
// is answered.
func (p *Peer) sendReports() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.failures) > 0 && p.err == nil {
		next := p.failures[0]
		p.mu.Unlock()
		next.Status, next.Detail = wire.EncodeFailure(next.cause)
		_, err := p.query(context.Background(), wire.OpReport, next.Append(nil))
		p.mu.Lock()
		if !errors.Is(err, errs.ErrPeerLost) {
			p.failures = p.failures[1:]
		}
	}
	p.failures = nil
}

func (p *Peer) receiveReport(rest []byte) error {
	report, err := wire.ParseReport(rest)
	if err != nil || report.Serial <= p.reportsSeen {
		return err
	}
	p.reportsSeen = report.Serial
	e := Event{Kind: CopyFailed, Peer: p, Err: wire.ParseFailure(report.Status, report.Detail), Notification: report.Notification}
	if s := p.agent.shareByID(report.Share); s != nil {
		e.Share = s.name
	}
	p.agent.post(e, int(report.Omitted))
	return nil
}
