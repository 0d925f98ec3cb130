package collective

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const mostOutstanding = 64

var (
	errStuck    = errors.New("every rank is waiting")
	errInjected = errors.New("injected failure")
)

// A world is a group of goroutines whose sends wait for their receives. It fails the test if a team breaks
// the mail's contract, and ends all waits if no rank can go on.
type world struct {
	t       testing.TB
	hosts   []int
	teams   []*Team
	boxes   []*mailbox
	mutex   sync.Mutex
	running int
	stuck   bool
	faulted bool // the mail has met memory that faults, and has said nothing
}

type mailbox struct {
	*world
	rank        int
	wake        sync.Cond
	slots       []*letter // by Transfer
	outstanding []*letter
	awaited     *letter
	traffic

	// The Wait with this number fails, or reports a byte too few.
	waits, failAt, shortenAt int
	failed                   bool
}

type traffic struct{ messages, bytes, largest, abroad, bytesAbroad int }

type letter struct {
	busy, sending, delivered bool
	peer, size               int
	b, with                  []byte
	typ                      reduce.Type
	op                       reduce.Op
	match                    *letter
}

// tiny reaches every algorithm with little data, and with scratch space that has nothing to spare.
var tiny = tuning{small: 128, leastPiece: 80, segment: 256}

func newWorld(t testing.TB, hosts []int, crowded bool) *world {
	w := newWorldWith(t, hosts, crowded, 2*(headerSize+smallSize))
	for _, team := range w.teams {
		team.tuning = tiny
	}
	return w
}

func newWorldWith(t testing.TB, hosts []int, crowded bool, scratchSize int) *world {
	w := &world{t: t, hosts: hosts}
	for rank := range hosts {
		box := &mailbox{world: w, rank: rank, wake: sync.Cond{L: &w.mutex}}
		w.boxes = append(w.boxes, box)
		w.teams = append(w.teams, New(box, rank, hosts, crowded, Filled(0xa5, scratchSize)))
	}
	return w
}

// run has every rank do its work, and returns their errors.
func (w *world) run(work func(*Team) error) []error {
	failures := make([]error, len(w.teams))
	w.running = len(w.teams)
	var ranks sync.WaitGroup
	for rank, box := range w.boxes {
		box.traffic, box.waits = traffic{}, 0
		ranks.Go(func() {
			failures[rank] = work(w.teams[rank])
			w.mutex.Lock()
			defer w.mutex.Unlock()
			box.require(len(box.outstanding) == 0 || !Clean(failures[rank]), "left transfers outstanding")
			w.pause()
		})
	}
	ranks.Wait()
	return failures
}

func (w *world) total() (sum traffic) {
	for _, box := range w.boxes {
		sum.messages += box.messages
		sum.abroad += box.abroad
		sum.bytesAbroad += box.bytesAbroad
	}
	return sum
}

func (w *world) pause() {
	w.running--
	if w.running == 0 {
		for _, box := range w.boxes {
			w.stuck = w.stuck || box.awaited != nil
			box.wake.Signal()
		}
	}
}

func (m *mailbox) require(ok bool, breach string) bool {
	if !ok {
		m.t.Errorf("rank %d %s", m.rank, breach)
	}
	return ok
}

func (m *mailbox) Send(to int, b []byte) Transfer {
	m.messages, m.bytes, m.largest = m.messages+1, m.bytes+len(b), max(m.largest, len(b))
	if m.hosts[to] != m.hosts[m.rank] {
		m.abroad, m.bytesAbroad = m.abroad+1, m.bytesAbroad+len(b)
	}
	return m.start(letter{sending: true, peer: to, b: b})
}

func (m *mailbox) Receive(from int, b []byte) Transfer { return m.start(letter{peer: from, b: b}) }

func (m *mailbox) Combine(from int, dst, with []byte, t reduce.Type, op reduce.Op) Transfer {
	m.require(startTogether(dst, with) || !overlap(dst, with), "combined buffers that partly overlap")
	return m.start(letter{peer: from, b: dst, with: with, typ: t, op: op})
}

func (m *mailbox) start(started letter) Transfer {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.require(!m.failed, "started a transfer after an error")
	m.require(started.peer != m.rank, "wrote to itself")
	m.require(len(m.outstanding) < mostOutstanding, "has too many transfers outstanding")
	m.require(!slices.ContainsFunc(m.outstanding, func(l *letter) bool { return l.clobbers(&started) || started.clobbers(l) }),
		"has two transfers using the same bytes")

	slot := slices.IndexFunc(m.slots, func(l *letter) bool { return !l.busy })
	if slot < 0 {
		slot, m.slots = len(m.slots), append(m.slots, new(letter))
	}
	l, peer := m.slots[slot], m.boxes[started.peer]
	*l, l.busy = started, true
	m.outstanding = append(m.outstanding, l)
	if at := slices.IndexFunc(peer.outstanding, func(other *letter) bool {
		return other.match == nil && other.peer == m.rank && other.sending != l.sending
	}); at >= 0 {
		l.match = peer.outstanding[at]
		l.match.match = l
		// Some arrive as early as they can and the rest as late, so that a team can count on neither.
		if (m.waits+slot)%3 == 0 {
			m.deliver(l)
		}
		if peer.awaited == l.match {
			peer.awaited = nil
			m.running++
			peer.wake.Signal()
		}
	}
	return Transfer(slot)
}

func (l *letter) clobbers(other *letter) bool {
	return !l.sending && (overlap(l.b, other.b) || overlap(l.b, other.with))
}

func (m *mailbox) deliver(l *letter) {
	if l.delivered {
		return
	}
	from, to := l, l.match
	if to.sending {
		from, to = to, from
	}
	from.delivered, to.delivered, from.size, to.size = true, true, len(from.b), len(from.b)
	fault := memcopy.Catch(func() { m.land(to, from) })
	m.faulted = m.faulted || fault != nil
}

func (m *mailbox) land(to, from *letter) {
	if to.with == nil {
		m.require(copy(to.b, from.b) == len(from.b), "met a message that is too long")
	} else if m.require(len(to.b) == len(from.b), "met a message of the wrong size to combine") {
		reduce.Combine(to.typ, to.op, to.b, to.with, from.b)
	}
}

func (m *mailbox) Wait(transfer Transfer) (int, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	l := m.slots[transfer]
	m.require(l.busy, "waited twice")
	m.require(!m.failed, "waited after an error")
	m.waits++
	if m.waits == m.failAt {
		return m.fail(errInjected)
	}
	if l.match == nil {
		m.awaited = l
		for m.pause(); m.awaited != nil && !m.stuck; {
			m.wake.Wait()
		}
	}
	if m.stuck {
		return m.fail(errStuck)
	}
	m.deliver(l)
	l.busy = false
	m.outstanding = slices.DeleteFunc(m.outstanding, func(other *letter) bool { return other == l })
	if m.waits == m.shortenAt {
		return l.size - 1, nil
	}
	return l.size, nil
}

func (m *mailbox) fail(err error) (int, error) {
	m.failed = true
	return 0, err
}
