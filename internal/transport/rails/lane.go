package rails

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// closeTimeout bounds how long a link that is closing waits for its last frames to arrive.
const closeTimeout = 500 * time.Millisecond

// A lane is a ring each way over one queue, and an RMA queue.
type lane struct {
	link   *link
	pair   pair
	made   time.Duration
	manual bool // see [nic.Info]
	// The link's lock guards these.
	slot      *slot
	connected bool

	queue nic.Queue
	rma   *rmaQueue // nil if registrations are bound to queues
	tx    producer
	rx    consumer

	wake     chan struct{}
	closing  chan struct{}
	notifier sync.WaitGroup
	// interrupted is how other goroutines fail the lane.
	interrupted atomic.Pointer[error]
	silence     silenceCheck
	doze        dozer

	events      [32]nic.Event
	outstanding int // writes
	err         error
	probing     bool // the pending credit is the set-up's probe
	// hasInput says that something has arrived since Next last found no frame.
	hasInput bool
	// sendBlocked says that the latest CanSend was false, and blockedSize is its argument.
	sendBlocked bool
	blockedSize int
}

// newLane returns a lane that must be closed.
func (k *link) newLane(p pair) *lane {
	k.ref()
	k.load[p.here].Add(1)
	return &lane{link: k, pair: p, made: clock.Now(), wake: make(chan struct{}, 1), closing: make(chan struct{})}
}

// open makes the lane's queues and rings.
func (l *lane) open() (mine laneAddress, err error) {
	k := l.link
	device := k.devices[l.pair.here]
	l.queue, err = device.NewQueue(l.wake)
	if err != nil {
		return mine, err
	}
	info, register := device.Info(), l.queue.Register
	l.manual = info.Manual
	if info.Polled {
		l.doze.start(l.wake)
	}
	if k.hasRMA {
		register = device.Register // the RMA queue's flushes use the rings too
		rail := nic.Rail{Info: info, Here: k.firstRail + l.pair.here, There: k.theirs.FirstRail + l.pair.there}
		l.rma = &rmaQueue{lane: l, device: device, wake: l.wake, rail: rail}
		l.rma.queue, err = device.NewQueue(l.wake)
		if err != nil {
			return mine, err
		}
		mine.RMAQueue = l.rma.queue.Address()
	}
	l.tx.maxUnits = uint32(min(info.MaxMessage, ringSize) / unit)
	if err := l.tx.alloc(register, nic.LocalWrite); err != nil {
		return mine, err
	}
	if err := l.rx.alloc(register, nic.RemoteRead|nic.RemoteWrite|nic.Ordered); err != nil {
		return mine, err
	}
	mine.Queue, mine.RingKey = l.queue.Address(), l.rx.registration.PackKey()
	return mine, nil
}

func (l *lane) fail(err error) { l.err = cmp.Or(l.err, err) }

// failRail is fail for an error of the NIC or the network, which the next link should avoid.
func (l *lane) failRail(err error) {
	if err == nil || l.err != nil {
		return
	}
	if l.silence.timer != nil { // a set-up reports its own
		err = l.link.about(l.pair, err)
		l.link.blame(l, err)
	}
	l.err = err
}

func (l *lane) interrupt(cause error) {
	l.interrupted.CompareAndSwap(nil, &cause)
	signal(l.wake)
}

// rmaQueue returns nil if there is none.
func (l *lane) rmaQueue() transport.RMAQueue {
	if l.rma == nil {
		return nil
	}
	return l.rma
}

// poll takes the queue's events, and reports whether there may be more.
func (l *lane) poll() bool {
	if l.err != nil {
		return false
	}
	interrupted := l.interrupted.Load() // first, so that the peer's last frames are not missed
	n, err := l.queue.Poll(l.events[:])
	for _, e := range l.events[:n] {
		switch {
		case e.Kind == nic.Done:
			l.outstanding--
			l.silence.progressed = true
		case e.Number&creditFlag != 0:
			l.fail(l.tx.credit(e.Number))
		default:
			l.hasInput = true
			l.fail(l.rx.arrive(e.Number))
		}
	}
	if n > 0 && l.doze.timer != nil {
		l.doze.stirred.Store(true)
	}
	if interrupted != nil && (n == 0 || err != nil) {
		l.fail(*interrupted)
	}
	l.failRail(err)
	if l.silence.due.Load() {
		l.checkSilence()
	}
	l.Flush()
	return n > 0
}

// progressUntil makes progress for a caller that has the lane to itself, until done or until ctx ends.
func (l *lane) progressUntil(ctx context.Context, done func() bool) error {
	for {
		switch more := l.poll(); {
		case done():
			return nil
		case l.err != nil:
			return l.err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !more && l.queue.Sleep():
			select {
			case <-l.wake:
			case <-ctx.Done():
			}
		}
	}
}

func (l *lane) OnReady(wake func()) {
	l.silence.start(l.wake)
	l.notifier.Go(func() {
		for {
			select {
			case <-l.wake:
				wake()
			case <-l.closing:
				return
			}
		}
	})
}

func (l *lane) Sleep(bool) bool {
	if l.hasInput || l.err != nil || l.interrupted.Load() != nil {
		return false
	}
	if l.sendBlocked && l.tx.hasRoom(l.blockedSize) {
		l.sendBlocked = false // what lacked the room may have been cancelled
		return false
	}
	dozes := l.dozes()
	return (dozes || l.queue.Sleep()) && (l.rma == nil || l.rma.sleep(l.tx.fits(controlUnits, 0), dozes))
}

// ringBusy reports whether the rings' queue has work that it has not completed.
func (l *lane) ringBusy() bool {
	return l.outstanding > 0 || l.rx.creditPending || l.tx.posted != l.tx.written
}

func (l *lane) Awake() {}

func (l *lane) CanSend(size int) bool {
	l.sendBlocked, l.blockedSize = !l.tx.hasRoom(size), size
	return !l.sendBlocked
}

func (l *lane) Send(f *transport.Frame) error { return l.tx.send(f) }

func (l *lane) Flush() {
	if l.rma != nil && l.rma.controlPending.Load() {
		l.fail(l.rma.sendControl(&l.tx))
	}
	if l.err == nil && l.tx.posted != l.tx.written {
		race.Sent()
		writes, err := l.tx.post(l.queue)
		l.outstanding += writes
		l.failRail(err)
		l.silence.arm()
		l.rousePeer(writes > 0)
	}
	if l.err == nil && l.rx.creditPending {
		from := l.tx.scratch()
		if l.probing {
			from.Size = min(scratchSize, l.tx.maxUnits*unit)
		}
		started, err := l.queue.Signal(0, l.tx.ring.at(ringUnits), from, creditFlag|l.rx.consumed)
		l.failRail(err)
		l.silence.arm()
		l.rousePeer(started)
		if started {
			l.outstanding++
			l.rx.reported, l.rx.creditPending, l.probing = l.rx.consumed, false, false
		}
	}
}

func (l *lane) Next() (head []byte, size int, err error) {
	for range ringUnits { // bounded, so that records which are not frames cannot keep the poller here
		k, whole, err := l.rx.open()
		switch {
		case err != nil:
			return nil, 0, err
		case !whole && l.poll():
			continue
		case !whole:
			l.hasInput = false
			return nil, 0, l.err
		}
		race.Received()
		l.rx.finish()
		if k == kindFrame {
			return l.rx.head, len(l.rx.unread), nil
		}
		if k != kindSkip {
			l.fail(l.rma.receiveControl(k, l.rx.head))
			break // it may have taken milliseconds. hasInput is still set, so the lane does not sleep on the rest
		}
	}
	return nil, 0, nil
}

func (l *lane) Read(into [][]byte, size int, mode memcopy.Mode) (int, error) {
	err := l.rx.copier.Scatter(into, l.rx.unread[:size], mode)
	l.rx.unread = l.rx.unread[size:]
	l.rx.finish()
	return size, err
}

func (l *lane) Peek() []byte { return l.rx.unread }

func (l *lane) Discard() {
	l.rx.unread = nil
	l.rx.finish()
}

// Trim keeps the rings, which are registered.
func (l *lane) Trim() {
	l.tx.copier, l.rx.copier, l.rx.head = memcopy.Copier{}, memcopy.Copier{}, nil
}

// Abort tells the peer first, so that it does not take the closing of the queues for a failure of their rails.
func (l *lane) Abort() {
	l.link.disconnect(errHungUp)
	l.fail(errHungUp)
}

// Close ends the link, whose other lanes the engine closes too.
func (l *lane) Close() {
	l.link.ref() // until it has ended, since the peer can begin a lane's set-up till then
	defer l.link.unref()
	l.close() // first, so that its goodbye arrives before the peer sees any queue fail
	l.link.end()
}

// discard closes a lane that the engine has not used.
func (l *lane) discard() {
	l.fail(errHungUp)
	l.close()
}

func (l *lane) close() {
	k := l.link
	close(l.closing)
	l.notifier.Wait()
	l.silence.stop()
	l.doze.stop()
	if l.rma != nil {
		_ = l.rma.close()
		l.completeZeroCopy(&transport.Completions{Dropped: math.MaxUint64}) // so that the last frames are not held up
	}
	if l.err == nil {
		k.closeBy = cmp.Or(k.closeBy, time.Now().Add(closeTimeout))
		ctx, cancel := context.WithDeadline(k.ctx, k.closeBy)
		defer cancel()
		_ = l.progressUntil(ctx, func() bool { return l.outstanding == 0 && l.tx.posted == l.tx.written })
	}

	if l.queue != nil {
		_ = l.queue.Close()
		l.tx.ring.release(l.queue)
	}
	l.rx.unread = nil
	_, _ = l.tx.close(), l.rx.close()
	k.mu.Lock()
	delete(k.lanes, l)
	k.mu.Unlock()
	k.load[l.pair.here].Add(-1)
	k.unref()
}
