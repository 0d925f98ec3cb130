package main

import (
	"encoding/json"
	"maps"
	"sync"
)

// never is the notification of a copy that is bound to fail.
const never = "never"

// A step is one of the three notes in a lease's life.
type step int

const (
	offered  step = iota // by the lender
	landed               // with the borrower's copy, if that notifies
	returned             // by the borrower, whatever came of it
)

type note struct {
	// Serial counts the sender's notes to this receiver, and Queued is the latest that Ferry has told it
	// is queued.
	Serial, Queued uint64

	Step  step
	Lease terms
	outcome
}

// An outcome is what the borrower saw.
type outcome struct {
	Succeeded bool
	Notified  bool // it succeeded with a notification
	Refused   bool // the share was said to have ended
	Whole     bool // a read left every byte in place, even if it then failed
}

// An outbox numbers the notes to one run of a peer, across reconnections.
type outbox struct {
	turn   sync.Mutex // makes the calls come one after another
	serial uint64

	mu     sync.Mutex
	queued uint64
}

// post numbers a note and hands it to send. The caller calls confirm if Ferry reports success.
func (e *endpoint) post(peer contact, n note, send func([]byte) error) (confirm func(), err error) {
	found, _ := e.outboxes.LoadOrStore(peer.Name(), new(outbox))
	o := found.(*outbox)
	o.turn.Lock()
	defer o.turn.Unlock()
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

func (e *endpoint) notify(peer contact, n note) (ok bool) {
	confirm, err := e.post(peer, n, func(message []byte) error { return peer.Notify(e.ctx, message) })
	if e.failed(err, peer) {
		return false
	}
	confirm()
	return true
}

// A ledger holds the serials that have come from one run of a peer. Gaps are notes that failed.
type ledger struct {
	last uint64
	seen map[uint64]bool
}

func (l *ledger) enter(n note) error {
	if n.Serial <= l.last {
		return broke(5, "note %d came after note %d", n.Serial, l.last)
	}
	if n.Queued != 0 && !l.seen[n.Queued] {
		return broke(5, "note %d was reported as queued, and never came", n.Queued)
	}
	if l.seen == nil {
		l.seen = map[uint64]bool{}
	}
	maps.DeleteFunc(l.seen, func(serial uint64, _ bool) bool { return serial < n.Queued })
	l.last, l.seen[n.Serial] = n.Serial, true
	return nil
}

// receive checks each note's place in line, and passes it on.
func (e *endpoint) receive() {
	ledgers := map[string]ledger{}
	for {
		message, err := e.agent.NextNotification(e.ctx)
		if e.ctx.Err() != nil {
			return
		}
		check(err)
		if string(message.Data) == never {
			check(broke(5, "a copy over %s failed, and its notification came all the same", e.link))
		}
		var n note
		if err := json.Unmarshal(message.Data, &n); err != nil {
			check(broke(5, "a note arrived as %q", message.Data))
		}
		from := ledgers[message.From.Name()]
		check(from.enter(n))
		ledgers[message.From.Name()] = from
		e.add("notifications", 1)

		if n.Step == offered {
			e.tasks.Go(func() { e.borrow(contactOf(message.From), n.Lease) })
		} else if found, ok := e.leases.Load(n.Lease.Share); ok {
			select {
			case found.(*lease).notes <- n:
			default: // there is room for all but the repeats of returned
			}
		}
	}
}
