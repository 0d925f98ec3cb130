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

// A world is a group of goroutines whose sends wait for their receives. It
// fails the test if a team breaks the contract of PointToPoint, and ends all
// waits if no rank can go on.
type world struct {
	t       testing.TB
	hosts   []int
	teams   []*Team
	fakes   []*fakeP2P
	mutex   sync.Mutex
	running int
	stuck   bool
	faulted bool // a fake has met memory that faults, and has not reported it
}

type fakeP2P struct {
	*world
	rank        int
	wake        sync.Cond
	requests    []*fakeRequest // indexed by Request
	outstanding []*fakeRequest
	awaited     *fakeRequest
	traffic

	// The Wait with this number fails, or reports a byte too few.
	waits, failAt, shortenAt int
	failed                   bool
}

type traffic struct{ messages, bytes, largest, crossHost, crossHostBytes int }

type fakeRequest struct {
	busy, sending, delivered bool
	peer, size               int
	b, with                  []byte
	typ                      reduce.Type
	op                       reduce.Op
	match                    *fakeRequest
}

// tiny reaches every algorithm with little data, and with scratch space that has nothing to spare.
var tiny = tuning{small: 128, leastPiece: 80, segment: 256}

func newWorld(t testing.TB, hosts []int, oversubscribed bool) *world {
	w := newWorldWith(t, hosts, oversubscribed, 2*(headerSize+smallSize))
	for _, team := range w.teams {
		team.tuning = tiny
	}
	return w
}

func newWorldWith(t testing.TB, hosts []int, oversubscribed bool, scratchSize int) *world {
	w := &world{t: t, hosts: hosts}
	for rank := range hosts {
		fake := &fakeP2P{world: w, rank: rank, wake: sync.Cond{L: &w.mutex}}
		w.fakes = append(w.fakes, fake)
		w.teams = append(w.teams, New(fake, rank, hosts, oversubscribed, Filled(0xa5, scratchSize)))
	}
	return w
}

// run has every rank do its work, and returns their errors.
func (w *world) run(work func(*Team) error) []error {
	failures := make([]error, len(w.teams))
	w.running = len(w.teams)
	var ranks sync.WaitGroup
	for rank, fake := range w.fakes {
		fake.traffic, fake.waits = traffic{}, 0
		ranks.Go(func() {
			failures[rank] = work(w.teams[rank])
			w.mutex.Lock()
			defer w.mutex.Unlock()
			fake.require(len(fake.outstanding) == 0 || !Recoverable(failures[rank]), "left requests outstanding")
			w.pause()
		})
	}
	ranks.Wait()
	return failures
}

func (w *world) total() (sum traffic) {
	for _, fake := range w.fakes {
		sum.messages += fake.messages
		sum.crossHost += fake.crossHost
		sum.crossHostBytes += fake.crossHostBytes
	}
	return sum
}

func (w *world) pause() {
	w.running--
	if w.running == 0 {
		for _, fake := range w.fakes {
			w.stuck = w.stuck || fake.awaited != nil
			fake.wake.Signal()
		}
	}
}

func (m *fakeP2P) require(ok bool, breach string) bool {
	if !ok {
		m.t.Errorf("rank %d %s", m.rank, breach)
	}
	return ok
}

func (m *fakeP2P) Send(to int, b []byte) Request {
	m.messages, m.bytes, m.largest = m.messages+1, m.bytes+len(b), max(m.largest, len(b))
	if m.hosts[to] != m.hosts[m.rank] {
		m.crossHost, m.crossHostBytes = m.crossHost+1, m.crossHostBytes+len(b)
	}
	return m.start(fakeRequest{sending: true, peer: to, b: b})
}

func (m *fakeP2P) Receive(from int, b []byte) Request { return m.start(fakeRequest{peer: from, b: b}) }

func (m *fakeP2P) SendReceive(peer int, out, in []byte) (int, error) {
	m.require(len(m.outstanding) == 0, "had other requests outstanding")
	send, receive := m.Send(peer, out), m.Receive(peer, in)
	if _, err := m.Wait(send); err != nil {
		return 0, err
	}
	return m.Wait(receive)
}

func (m *fakeP2P) Combine(from int, dst, with []byte, t reduce.Type, op reduce.Op) Request {
	m.require(startTogether(dst, with) || !overlap(dst, with), "combined buffers that partly overlap")
	return m.start(fakeRequest{peer: from, b: dst, with: with, typ: t, op: op})
}

func (m *fakeP2P) start(started fakeRequest) Request {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.require(!m.failed, "started a request after an error")
	m.require(started.peer != m.rank, "wrote to itself")
	m.require(len(m.outstanding) < mostOutstanding, "has too many requests outstanding")
	m.require(!slices.ContainsFunc(m.outstanding, func(l *fakeRequest) bool { return l.clobbers(&started) || started.clobbers(l) }),
		"has two requests using the same bytes")

	slot := slices.IndexFunc(m.requests, func(l *fakeRequest) bool { return !l.busy })
	if slot < 0 {
		slot, m.requests = len(m.requests), append(m.requests, new(fakeRequest))
	}
	l, peer := m.requests[slot], m.fakes[started.peer]
	*l, l.busy = started, true
	m.outstanding = append(m.outstanding, l)
	if at := slices.IndexFunc(peer.outstanding, func(other *fakeRequest) bool {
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
	return Request(slot)
}

func (l *fakeRequest) clobbers(other *fakeRequest) bool {
	return !l.sending && (overlap(l.b, other.b) || overlap(l.b, other.with))
}

func (m *fakeP2P) deliver(l *fakeRequest) {
	if l.delivered {
		return
	}
	from, to := l, l.match
	if to.sending {
		from, to = to, from
	}
	from.delivered, to.delivered, from.size, to.size = true, true, len(from.b), len(from.b)
	fault := memcopy.Catch(func() { m.copyMessage(to, from) })
	m.faulted = m.faulted || fault != nil
}

func (m *fakeP2P) copyMessage(to, from *fakeRequest) {
	if to.with == nil {
		m.require(copy(to.b, from.b) == len(from.b), "met a message that is too long")
	} else if m.require(len(to.b) == len(from.b), "met a message of the wrong size to combine") {
		reduce.Combine(to.typ, to.op, to.b, to.with, from.b)
	}
}

func (m *fakeP2P) Wait(request Request) (int, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	l := m.requests[request]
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
	m.outstanding = slices.DeleteFunc(m.outstanding, func(other *fakeRequest) bool { return other == l })
	if m.waits == m.shortenAt {
		return l.size - 1, nil
	}
	return l.size, nil
}

func (m *fakeP2P) fail(err error) (int, error) {
	m.failed = true
	return 0, err
}
