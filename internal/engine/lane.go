package engine

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/base/spin"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// The bits of a lane's state.
const (
	taken   = 1 << iota // a goroutine is the lane's poller
	pending             // there is new work, which the poller must see before it leaves
	stopped             // nobody may take the lane again
)

const (
	// idleDelay bounds how long a reply lies unread if the caller that started its request never comes back.
	idleDelay = 2 * time.Millisecond
	// endCheckDelay bounds how long requests wait on a socket that has ended. An end that comes with the last bytes has no
	// wake-up of its own, and a read to look for one after each frame would cost too much.
	endCheckDelay = 50 * time.Millisecond
	// inlineBudget is how many steps a caller takes in passing, before it leaves the rest to the background.
	inlineBudget = 16
	// awaitPolls is how often a spinner looks for a frame between two looks at everything else.
	awaitPolls = 8
	// bulkFrom is how many bytes a lane moves between two waits for the second to count as part of a bulk transfer.
	bulkFrom = 32 << 10
	// trimAfter is how long a lane must have been idle to give its buffers back.
	trimAfter = time.Second
)

// A lane runs the protocol over one of a link's ordered streams of frames.
//
// It has no goroutine of its own. Whoever finds it free becomes its poller: a caller that starts or waits for a
// request, which saves two hand-overs between goroutines, or else the transport's goroutine or a short-lived helper.
type lane struct {
	link       *link
	peer       *Peer
	transport  transport.Lane
	busyPoller transport.BusyPoller // or nil
	handler    Handler              // the peer's, on its first lane

	rail *railRate // nil unless the link is Multirail

	takesSmall, extra bool

	// Any goroutine may use these.
	queue          sendQueue
	state          atomic.Uint32
	heard          atomic.Bool // something has come since the watchdog's last tick
	helperStarted  atomic.Bool
	helper         func()        // made once, so that waking does not allocate
	vacated        chan struct{} // closed by the poller that finds the lane stopped
	idleTimer      *time.Timer
	idleTimerArmed atomic.Bool
	spins          spin.History

	silence time.Duration // as the watchdog counts it, under the peer's lock
	laneHealth

	// The rest is the poller's.
	out       transmitter
	in        receiver
	responder responder
	rma       rmaQueue

	ended  bool // by an error or a goodbye
	eager  bool // the transport was last told to wake for every frame
	woke   bool // a step has woken a parked goroutine
	served bool // a step has served a request, so another may follow
	// moved counts bytes, with a nominal size for each frame. The others are what it was at some event.
	moved, movedAtPause, movedAtWait, movedWhenBusy, movedAtEndCheck int

	afterBulk bool // the latest wait followed part of a bulk transfer
	lastBusy  time.Duration
	trimmed   bool
}

func newLane(k *link, t transport.Lane) *lane {
	l := &lane{link: k, peer: k.peer, transport: t, vacated: make(chan struct{})}
	l.queue.lane, l.out.lane, l.in.lane, l.responder.lane, l.rma.lane = l, l, l, l, l
	l.busyPoller, _ = t.(transport.BusyPoller)
	l.state.Store(taken) // until the link starts: a waiter may find the lane sooner, and OnReady may call back at once
	l.queue.freeSlots = allSlots
	if k.Multirail {
		here, there := t.(transport.Routed).Ends()
		l.rail, l.wasUp = k.balance.railOf(here.Addr(), there.Addr()), netwatch.Find(here.Addr()).Up
	}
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

// take makes the caller the poller, if there is none.
func (l *lane) take() bool {
	if !l.acquire() {
		return false
	}
	l.out.mayClaim = true
	return true
}

// acquire is take for a caller that has queued nothing. Whoever has will look at the lane itself.
func (l *lane) acquire() bool { return l.state.Load() == 0 && l.state.CompareAndSwap(0, taken) }

// markPending tells the poller that there is new work. It returns false if the lane is free.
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

// wake has another goroutine look at the lane. It does not block, so it is safe under a lock.
func (l *lane) wake() {
	if !l.markPending() && l.helperStarted.CompareAndSwap(false, true) {
		go l.helper()
	}
}

// drop gives the lane up without putting it to sleep. The caller must come back, or wake it. It reports whether
// there was new work, of which the lane keeps no record.
func (l *lane) drop() (wasPending bool) {
	state := l.state.And(stopped)
	if state&stopped != 0 {
		close(l.vacated)
	}
	return state&pending != 0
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
	out := &l.out
	if (out.hasOutput() && !out.blocked) || l.rma.stuckCheckDue.Load() {
		return false
	}
	unanswered := out.unanswered != 0
	l.eager = out.backlog || out.unansweredBulk != 0 || (unanswered && (!expected || l.peer.sleepers.Load() > 0))
	if !l.transport.Sleep(!l.eager) {
		return false
	}
	if unanswered && !l.eager && l.link.SolicitedWakeups && !l.idleTimerArmed.Load() {
		l.idleTimerArmed.Store(true)
		l.idleTimer.Reset(idleDelay)
	} else if unanswered && !l.link.SolicitedWakeups {
		l.checkEndLater()
	}
	return l.state.CompareAndSwap(taken, 0)
}

// checkEndLater has the background read once more, after the latest traffic. A handler needs the timer for itself.
func (l *lane) checkEndLater() {
	if l.handler == nil && l.moved != l.movedAtEndCheck && !l.idleTimerArmed.Load() {
		l.movedAtEndCheck = l.moved
		l.idleTimerArmed.Store(true)
		l.idleTimer.Reset(endCheckDelay)
	}
}

// leave ends a caller's time as the poller, after a bounded amount of work.
func (l *lane) leave() {
	limit := l.moved + l.link.SmallChunk
	for steps := 0; !l.release(true); steps++ {
		if steps == inlineBudget || l.moved >= limit {
			l.drop()
			l.wake()
			return
		}
		l.step()
	}
}

// stop waits for the poller to leave, and keeps the lane for the caller for good.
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
		l.out.mayClaim = true
	}
	received := l.in.receive()
	return l.out.transmit() || received
}

func (l *lane) mayGoOn() bool { return !l.ended && l.state.Load()&stopped == 0 }

// end stops using the lane. An error breaks the whole link.
func (l *lane) end(err error) {
	l.ended = true
	if err != nil {
		l.link.abort(err)
	}
}

// completeSlot is [sendQueue.complete] for the poller.
func (l *lane) completeSlot(id uint16, err error) {
	l.woke = l.queue.complete(id, err) || l.woke
	l.out.mayClaim = l.out.mayClaim || l.out.backlog
}

// unref is [Request.unref] for the poller.
func (l *lane) unref(r *Request, err error) { l.woke = r.unref(err) || l.woke }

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
			l.out.transmit()
		}
		l.leave()
	}
}

// sendFirstChunk starts a bulk transfer, and leaves the lane asleep. The reply wakes the transport's goroutine, unless
// a waiter has taken the lane by then, as one mostly has. No thread is then woken at all.
func (l *lane) sendFirstChunk() {
	if !l.takeOrMark() {
		return
	}
	if out := &l.out; !l.ended && out.hasRoom(l.link.Chunk) {
		out.sendRequest()
		l.transport.Flush()
		out.mayClaim = out.mayClaim && out.unansweredBulk == 0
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
	for steps, replaced := 1, false; ; {
		progressed := l.step()
		expectsMore := l.served || l.hasBulkInFlight() || (l.handler != nil && l.handler.Streaming())
		switch {
		case l.woke && expectsMore:
			if !l.yield(&spinner) {
				return
			}
		case progressed:
			if l.pause() && !replaced {
				replaceNetpoller()
				replaced = true
			}
			spinner.Progress()
			if steps%16 == 0 {
				spin.Yield()
			}
			steps++
		case expectsMore && l.mayGoOn() && l.hasCore() && l.spinInBackground(&spinner):
			l.transport.Awake()
			l.await(&spinner)
		case l.release(false):
			return
		}
	}
}

func (l *lane) hasBulkInFlight() bool { return l.out.unansweredBulk != 0 || l.rma.posted != 0 }

// spinInBackground tells two kinds of wait apart. One for the next small request may be in vain and costs the owner a
// core, so it is judged more strictly than one for the rest of a transfer.
func (l *lane) spinInBackground(spinner *spin.Spinner) bool {
	if l.moved != l.movedAtWait {
		l.afterBulk, l.movedAtWait = l.moved-l.movedAtWait >= bulkFrom, l.moved
	}
	spinner.Speculative = l.served && !l.afterBulk && !l.hasBulkInFlight()
	return spinner.Spin()
}

type awaited uint8

const (
	aSmallTransfer awaited = iota
	aBulkTransfer
	aNotification
)

// progressUntil works for a waiter, until it is done or had better park. It spins for a lane that has a poller
// only if that may bring what it awaits at any moment.
func (l *lane) progressUntil(done func() bool, cancelled <-chan struct{}, awaited awaited) {
	spinner := spin.Spinner{History: &l.spins}
	defer spinner.Stop()
	for !l.acquire() {
		if awaited == aBulkTransfer && !l.markPending() { // the poller may be in sendFirstChunk, and would send no more
			continue
		}
		if awaited != aSmallTransfer || done() || isClosed(cancelled) || !spinner.Spin() {
			return
		}
	}
	l.woke, l.out.mayClaim = false, l.out.mayClaim || awaited == aBulkTransfer
	if l.eager || !l.link.SolicitedWakeups || awaited == aNotification {
		l.transport.Awake()
	}
	for !done() && !isClosed(cancelled) {
		if l.woke && !l.yield(&spinner) {
			return
		}
		if l.step() {
			spinner.Progress()
			l.pause()
			continue
		}
		if !l.mayGoOn() || !l.hasCore() || !spinner.Spin() {
			break
		}
		l.await(&spinner)
	}
	l.leave()
}

// await is a spinner's pause between two steps. It takes a frame that comes meanwhile, and answers it at once.
func (l *lane) await(spinner *spin.Spinner) {
	if l.busyPoller == nil || l.in.body.left > 0 || !l.busyPoller.Await(awaitPolls) {
		return
	}
	l.in.receiveFrame()
	if l.out.hasOutput() {
		l.out.transmit()
	}
	spinner.Progress()
}

func (l *lane) trimIfIdle() {
	now := clock.Now()
	if l.moved != l.movedWhenBusy || l.in.body.left > 0 || l.responder.serving != 0 {
		l.movedWhenBusy, l.lastBusy, l.trimmed = l.moved, now, false
	} else if !l.trimmed && now-l.lastBusy >= trimAfter {
		l.trimmed = true
		l.transport.Trim()
		l.out.frame.Head, l.out.source, l.in.body.view = nil, view.View{}, view.View{}
		l.responder.responses = responses{}
		l.queue.trim()
	}
}

// sayGoodbye follows stop. It sends the replies that need no memory, so that a peer whose notification or
// write has arrived does not take it for lost, and then tells the peer not to wait for a redial.
func (l *lane) sayGoodbye(lost bool) {
	l.responder.sendEmptyReplies()
	if l.transport.CanSend(0) {
		l.out.send(l.out.newHead(goodbye(lost)))
	}
	l.transport.Flush()
}

// close follows stop. It gives back all that the lane holds.
func (l *lane) close() {
	l.transport.Close()
	l.in.close()
	l.rma.close()
}
