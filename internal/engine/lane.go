package engine

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/spin"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// The bits of a lane's state.
const (
	taken   = 1 << iota // a goroutine has the lane
	pending             // there is new work, which the driver must see before it leaves
	stopped             // nobody may take the lane again
)

const (
	// idleDelay bounds how long a reply lies unread if its request's starter never comes back.
	idleDelay = 2 * time.Millisecond
	// inlineBudget is how many steps a passing caller takes before it leaves the rest to the background.
	inlineBudget = 16
)

// A lane runs the protocol over one of a link's lanes. It has no goroutine of its own. Whoever finds
// it free becomes its driver: a caller that starts or waits for a request, which saves two
// hand-overs between goroutines, or else the transport's watcher or a short-lived helper.
type lane struct {
	link      *link
	peer      *Peer
	transport transport.Lane
	handler   Handler // the peer's, on its first lane

	takesSmall, takesBulk, extra bool

	state         atomic.Uint32
	control       atomic.Uint32
	finished      chan func()
	heard         atomic.Bool   // something has come since the last heartbeat tick
	helperStarted atomic.Bool   // a helper is on its way
	helper        func()        // made once, so that summoning does not allocate
	vacated       chan struct{} // closed by the driver that finds the lane stopped

	idleTimer      *time.Timer
	idleTimerArmed atomic.Bool

	// Guarded by the peer's lock.
	slots         [wire.Slots]slot
	freeSlots     uint64
	bulkBytes     int
	bulkWentLast  bool
	stagedChunks  int
	objectChunks  int
	silence       time.Duration // as the watchdog counts it
	cancelPending uint64        // the tags for which a cancel is due

	// The rest is the driver's.
	ended       bool        // by an error or a goodbye
	eager       bool        // the port was last put to sleep for every frame
	woke        bool        // a step has woken a parked goroutine
	served      bool        // a step has served a request, so another may follow
	moved       int         // bytes so far, with a nominal size for each frame
	pausedAt    int         // what moved was then
	servedBytes servedBytes // which a scrape may empty
	idleness
	spinPolicy
	transmitter
	receiver
	server
	rmaQueue
}

func newLane(k *link, port transport.Lane) *lane {
	l := &lane{link: k, peer: k.peer, transport: port, freeSlots: 1<<wire.Slots - 1, vacated: make(chan struct{})}
	l.finished = make(chan func(), 2*wire.Slots)
	l.helper = func() {
		l.helperStarted.Store(false)
		l.progress()
	}
	l.idleTimer = time.AfterFunc(time.Hour, func() {
		l.idleTimerArmed.Store(false)
		l.progress()
	})
	l.idleTimer.Stop()
	return l
}

// take makes the caller the driver, if there is none.
func (l *lane) take() bool {
	if l.state.Load() != 0 || !l.state.CompareAndSwap(0, taken) {
		return false
	}
	l.mayClaim = true
	return true
}

// markPending tells the driver that there is new work. It returns false if the lane is free.
func (l *lane) markPending() bool {
	for {
		state := l.state.Load()
		if state != taken {
			return state != 0
		}
		if l.state.CompareAndSwap(taken, taken|pending) {
			return true
		}
	}
}

func (l *lane) takeOrMark() bool {
	for !l.markPending() {
		if l.take() {
			return true
		}
	}
	return false
}

// wake has someone else look at the lane. It does not block, so it is safe under a lock.
func (l *lane) wake() {
	if !l.markPending() && l.helperStarted.CompareAndSwap(false, true) {
		go l.helper()
	}
}

// drop gives the lane up without putting it to sleep. The caller must come back, or kick it.
func (l *lane) drop() {
	if l.state.And(stopped)&stopped != 0 {
		close(l.vacated)
	}
}

// release puts the lane to sleep and gives it up, unless there is work to do first.
//
// A caller that is about to wait for its reply passes expected. The lane then sleeps through replies,
// which saves the peer a system call for each, and a timer covers for a caller that does not wait.
func (l *lane) release(expected bool) bool {
	if !l.mayGoOn() {
		l.drop()
		return true
	}
	if (l.hasOutput() && !l.blocked) || l.stuckCheckDue.Load() {
		return false
	}
	unanswered := l.unanswered != 0
	l.eager = l.backlog || l.unansweredBulk != 0 || (unanswered && (!expected || l.peer.sleepers.Load() > 0))
	if !l.transport.Sleep(!l.eager) {
		return false
	}
	if unanswered && !l.eager && l.link.SolicitedWakeups && !l.idleTimerArmed.Load() {
		l.idleTimerArmed.Store(true)
		l.idleTimer.Reset(idleDelay)
	}
	return l.state.CompareAndSwap(taken, 0)
}

// leave ends a caller's turn as the driver, after a bounded amount of work.
func (l *lane) leave() {
	limit := l.moved + l.link.MinChunk
	for steps := 0; !l.release(true); steps++ {
		if steps == inlineBudget || l.moved >= limit {
			l.drop()
			l.wake()
			return
		}
		l.step()
	}
}

// stop waits for the driver to leave, and keeps the lane for the caller for good.
func (l *lane) stop() {
	if l.state.Or(stopped)&taken != 0 {
		<-l.vacated
	}
	l.idleTimer.Stop()
}

// step receives and sends about one chunk each, and reports whether anything moved.
func (l *lane) step() bool {
	if state := l.state.Load(); state&stopped != 0 || l.ended {
		return false
	} else if state&pending != 0 {
		l.state.And(^uint32(pending))
		l.mayClaim = true
	}
	received := l.receive()
	return l.transmit() || received
}

func (l *lane) mayGoOn() bool { return !l.ended && l.state.Load()&stopped == 0 }

// end stops using the lane. An error breaks the whole link.
func (l *lane) end(err error) {
	l.ended = true
	if err != nil {
		l.link.abort(err)
	}
}

// yield lets a goroutine that a step woke run here and now. Left for another processor to steal, it
// would wait many times longer. It returns false if someone else has taken the lane meanwhile.
func (l *lane) yield(spinner *spin.Spinner) bool {
	l.woke = false
	spinner.Stop()
	l.drop()
	runtime.Gosched()
	return l.takeOrMark()
}

// flush sends what is queued, without waiting for anything.
func (l *lane) flush() {
	if l.takeOrMark() {
		if !l.ended {
			l.transmit()
		}
		l.leave()
	}
}

// sendFirstChunk sends one chunk of a large run, and leaves the lane asleep. The reply wakes its watcher, unless a waiter has
// taken the lane by then, as one mostly has. No thread is then woken at all.
func (l *lane) sendFirstChunk() {
	if !l.takeOrMark() {
		return
	}
	if !l.ended && l.hasRoom(l.link.Chunk) {
		l.sendRequest()
		l.transport.Flush()
		l.mayClaim = l.mayClaim && l.unansweredBulk == 0
	}
	l.leave()
}

// poll takes one step, if the lane is free.
func (l *lane) poll() {
	if l.take() {
		l.step()
		l.leave()
	}
}

// progress is the background: it works until there is nothing to do and nothing is expected soon.
func (l *lane) progress() {
	if !l.takeOrMark() {
		return
	}
	l.woke, l.served = false, false
	spinner := spin.Spinner{History: &l.spins}
	defer spinner.Stop()
	for steps, relieved := 1, false; ; {
		progressed := l.step()
		expectsMore := l.served || l.unansweredBulk|l.posted != 0 || (l.handler != nil && l.handler.Streaming())
		switch {
		case l.woke && expectsMore:
			if !l.yield(&spinner) {
				return
			}
		case progressed:
			if l.pause() && !relieved {
				relievePoller()
				relieved = true
			}
			spinner.Progress()
			if steps%16 == 0 {
				spin.Yield()
			}
			steps++
		case expectsMore && l.mayGoOn() && l.hasCore() && l.spinFor(&spinner):
			l.transport.Awake()
		case l.release(false):
			return
		}
	}
}

// progressUntil works on a waiter's behalf, until it is done or had better park. It lingers for a lane that has a driver
// only if that may bring what it awaits at any moment.
func (l *lane) progressUntil(done *atomic.Bool, cancelled <-chan struct{}, awaited awaited) {
	spinner := spin.Spinner{History: &l.spins}
	defer spinner.Stop()
	for !l.take() {
		if awaited == aBulkTransfer && !l.markPending() { // the driver may be a launch, which would send only one chunk
			continue
		}
		if awaited != aSmallTransfer || done.Load() || isClosed(cancelled) || !spinner.Spin() {
			return
		}
	}
	l.woke = false
	if l.eager || !l.link.SolicitedWakeups || awaited == aNotification {
		l.transport.Awake()
	}
	for !done.Load() && !isClosed(cancelled) {
		if l.woke && !l.yield(&spinner) {
			return
		}
		if l.step() {
			spinner.Progress()
			l.pause()
		} else if !l.mayGoOn() || !l.hasCore() || !spinner.Spin() {
			break
		}
	}
	l.leave()
}

type awaited uint8

const (
	aSmallTransfer awaited = iota
	aBulkTransfer
	aNotification
)
