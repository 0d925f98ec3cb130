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
	driven  = 1 << iota // a goroutine has the lane
	poked               // there is new work, which the driver must see before it leaves
	stopped             // nobody may take the lane again
)

const (
	// standbyDelay bounds how long a reply lies unread if its request's starter never comes back.
	standbyDelay = 2 * time.Millisecond
	// maxFavours is how many steps a passing caller takes before it leaves the rest to the background.
	maxFavours = 16
)

// A lane runs the protocol over one of a link's lanes. It has no goroutine of its own. Whoever finds
// it free becomes its driver: a caller that starts or waits for a request, which saves two
// hand-overs between goroutines, or else the transport's watcher or a short-lived helper.
type lane struct {
	link   *link
	peer   *Peer
	port   transport.Lane
	tenant Tenant // the peer's, on its first lane

	takesSmall, takesBulk, spare bool

	state    atomic.Uint32
	chores   atomic.Uint32
	finished chan func()
	heard    atomic.Bool   // something has come since the last heartbeat tick
	summoned atomic.Bool   // a helper is on its way
	helper   func()        // made once, so that summoning does not allocate
	vacated  chan struct{} // closed by the driver that finds the lane stopped

	standby      *time.Timer
	standbyArmed atomic.Bool

	// Guarded by the peer's lock.
	slots        [wire.Tags]slot
	freeTags     uint64
	bulkBytes    int
	bulkWentLast bool
	stagedChunks int
	objectChunks int
	silence      time.Duration // as the watchdog counts it
	unwanted     uint64        // the tags for which a cancel is due

	// The rest is the driver's.
	ended       bool        // by an error or a goodbye
	eager       bool        // the port was last put to sleep for every frame
	woke        bool        // a step has woken a parked goroutine
	served      bool        // a step has served a request, so another may follow
	moved       int         // bytes so far, with a nominal size for each frame
	pausedAt    int         // what moved was then
	servedBytes servedBytes // which a scrape may empty
	idleness
	thrift
	transmitter
	receiver
	server
	carrying
}

func newLane(k *link, port transport.Lane) *lane {
	l := &lane{link: k, peer: k.peer, port: port, freeTags: 1<<wire.Tags - 1, vacated: make(chan struct{})}
	l.finished = make(chan func(), 2*wire.Tags)
	l.helper = func() {
		l.summoned.Store(false)
		l.drive()
	}
	l.standby = time.AfterFunc(time.Hour, func() {
		l.standbyArmed.Store(false)
		l.drive()
	})
	l.standby.Stop()
	return l
}

// take makes the caller the driver, if there is none.
func (l *lane) take() bool {
	if l.state.Load() != 0 || !l.state.CompareAndSwap(0, driven) {
		return false
	}
	l.mayClaim = true
	return true
}

// poke tells the driver that there is new work. It returns false if the lane is free.
func (l *lane) poke() bool {
	for {
		state := l.state.Load()
		if state != driven {
			return state != 0
		}
		if l.state.CompareAndSwap(driven, driven|poked) {
			return true
		}
	}
}

func (l *lane) takeOrPoke() bool {
	for !l.poke() {
		if l.take() {
			return true
		}
	}
	return false
}

// kick has someone else look at the lane. It does not block, so it is safe under a lock.
func (l *lane) kick() {
	if !l.poke() && l.summoned.CompareAndSwap(false, true) {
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
	if (l.hasOutput() && !l.blocked) || l.auditDue.Load() {
		return false
	}
	unanswered := l.unanswered != 0
	l.eager = l.backlog || l.unansweredBulk != 0 || (unanswered && (!expected || l.peer.watchers.Load() > 0))
	if !l.port.Sleep(!l.eager) {
		return false
	}
	if unanswered && !l.eager && l.link.Selective && !l.standbyArmed.Load() {
		l.standbyArmed.Store(true)
		l.standby.Reset(standbyDelay)
	}
	return l.state.CompareAndSwap(driven, 0)
}

// leave ends a caller's turn as the driver, after a bounded amount of work.
func (l *lane) leave() {
	limit := l.moved + l.link.MinChunk
	for favours := 0; !l.release(true); favours++ {
		if favours == maxFavours || l.moved >= limit {
			l.drop()
			l.kick()
			return
		}
		l.step()
	}
}

// stop waits for the driver to leave, and keeps the lane for the caller for good.
func (l *lane) stop() {
	if l.state.Or(stopped)&driven != 0 {
		<-l.vacated
	}
	l.standby.Stop()
}

// step receives and sends about one chunk each, and reports whether anything moved.
func (l *lane) step() bool {
	if state := l.state.Load(); state&stopped != 0 || l.ended {
		return false
	} else if state&poked != 0 {
		l.state.And(^uint32(poked))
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
	return l.takeOrPoke()
}

// visit sends what is queued, without waiting for anything.
func (l *lane) visit() {
	if l.takeOrPoke() {
		if !l.ended {
			l.transmit()
		}
		l.leave()
	}
}

// launch sends one chunk of a large run, and leaves the lane asleep. The reply wakes its watcher, unless a waiter has
// taken the lane by then, as one mostly has. No thread is then woken at all.
func (l *lane) launch() {
	if !l.takeOrPoke() {
		return
	}
	if !l.ended && l.hasRoom(l.link.Chunk) {
		l.sendRequest()
		l.port.Flush()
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

// drive is the background: it works until there is nothing to do and nothing is expected soon.
func (l *lane) drive() {
	if !l.takeOrPoke() {
		return
	}
	l.woke, l.served = false, false
	spinner := spin.Spinner{History: &l.spins}
	defer spinner.Stop()
	for steps, relieved := 1, false; ; {
		progressed := l.step()
		expectsMore := l.served || l.unansweredBulk|l.carried != 0 || (l.tenant != nil && l.tenant.Streaming())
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
				spin.Cede()
			}
			steps++
		case expectsMore && l.mayGoOn() && l.hasCore() && l.spinFor(&spinner):
			l.port.Awake()
		case l.release(false):
			return
		}
	}
}

// driveFor works on a waiter's behalf, until it is done or had better park. It lingers for a lane that has a driver
// only if that may bring what it awaits at any moment.
func (l *lane) driveFor(done *atomic.Bool, cancelled <-chan struct{}, awaited awaited) {
	spinner := spin.Spinner{History: &l.spins}
	defer spinner.Stop()
	for !l.take() {
		if awaited == aLargeRun && !l.poke() { // the driver may be a launch, which would send only one chunk
			continue
		}
		if awaited != aSmallRun || done.Load() || isClosed(cancelled) || !spinner.Spin() {
			return
		}
	}
	l.woke = false
	if l.eager || !l.link.Selective || awaited == aNote {
		l.port.Awake()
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
	aSmallRun awaited = iota
	aLargeRun
	aNote
)
