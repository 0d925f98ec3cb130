package main

import (
	"encoding/json"
	"maps"
	"sync"
)

// never is the notification of a copy that is bound to fail.
const never = "never"

// A step is one of the three notifications about an offer.
type step int

const (
	offered  step = iota // by the owner
	copied               // with the initiator's copy, if that notifies
	finished             // by the initiator, whatever the outcome
)

type notification struct {
	// Serial counts the sender's notifications to this receiver, and Queued is
	// the latest that Ferry has reported as queued.
	Serial, Queued uint64

	Step step
	Spec shareSpec
	outcome
}

// An outcome is what the initiator saw.
type outcome struct {
	Succeeded bool
	Notified  bool // it succeeded with a notification
	Refused   bool // the share was said to have ended
	Whole     bool // a read left every byte in place, even if it then failed
}

// An outbox numbers the notifications to one instance of a peer, across
// reconnections.
type outbox struct {
	sending sync.Mutex // makes the calls come one after another
	serial  uint64

	mu     sync.Mutex
	queued uint64
}

// post numbers a notification and hands it to send. The caller calls confirm if
// Ferry reports success.
func (a *testAgent) post(peer peerSince, n notification, send func([]byte) error) (confirm func(), err error) {
	found, _ := a.outboxes.LoadOrStore(peer.Name(), new(outbox))
	o := found.(*outbox)
	o.sending.Lock()
	defer o.sending.Unlock()
	o.serial++
	o.mu.Lock()
	n.Serial, n.Queued = o.serial, o.queued
	o.mu.Unlock()

	message := must(json.Marshal(n))
	err = send(message)
	clear(message) // Ferry has promised to copy it
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.queued = max(o.queued, n.Serial)
	}, err
}

func (a *testAgent) notify(peer peerSince, n notification) (ok bool) {
	confirm, err := a.post(peer, n, func(message []byte) error { return peer.Notify(a.ctx, message) })
	if a.failed(err, peer) {
		return false
	}
	confirm()
	return true
}

// flush reports whether all that has been sent in the peer's session is queued, as it is once a later notification is.
func (a *testAgent) flush(peer peerSince) bool {
	if !a.notify(peer, notification{Step: finished}) { // of no offer
		return false
	}
	select {
	case <-peer.Done():
		return false
	default:
		return true
	}
}

// A sequence holds the serials that have come from one instance of a peer. Gaps
// are notifications that failed.
type sequence struct {
	last uint64
	seen map[uint64]bool
}

func (l *sequence) check(n notification) error {
	if n.Serial <= l.last {
		return violation(5, "notification %d came after notification %d", n.Serial, l.last)
	}
	if n.Queued != 0 && !l.seen[n.Queued] {
		return violation(5, "notification %d was reported as queued, and never came", n.Queued)
	}
	if l.seen == nil {
		l.seen = map[uint64]bool{}
	}
	maps.DeleteFunc(l.seen, func(serial uint64, _ bool) bool { return serial < n.Queued })
	l.last, l.seen[n.Serial] = n.Serial, true
	return nil
}

// receive checks the order of notifications, and passes each on.
func (a *testAgent) receive() {
	sequences := map[string]sequence{}
	for {
		message, err := a.agent.NextNotification(a.ctx)
		if a.ctx.Err() != nil {
			return
		}
		check(err)
		if string(message.Data) == never {
			check(violation(5, "a copy over %s failed, and its notification came all the same", a.path))
		}
		var n notification
		if err := json.Unmarshal(message.Data, &n); err != nil {
			check(violation(5, "a notification arrived as %q", message.Data))
		}
		from := sequences[message.From.Name()]
		check(from.check(n))
		sequences[message.From.Name()] = from
		a.add("notifications", 1)

		if n.Step == offered {
			a.tasks.Go(func() { a.useShare(peerFromNow(message.From), n.Spec) })
		} else if found, ok := a.offers.Load(n.Spec.Share); ok {
			select {
			case found.(*offer).notifications <- n:
			default: // there is room for all but the repeats of finished
			}
		}
	}
}
