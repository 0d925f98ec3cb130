package rails

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// farewell bounds how long a link that is closing waits for its last frames to arrive.
const farewell = 500 * time.Millisecond

var errHungUp = errors.New("the process has exited or hung up")

// A lane is a ring each way over one queue, and a carrier.
type lane struct {
	queue   nic.Queue
	carrier *carrier // nil if registrations are bound to queues
	line    *lifeline
	tx      producer
	rx      consumer

	wake    chan struct{}
	closing chan struct{}
	watcher sync.WaitGroup

	events     [32]nic.Event
	unfinished int // writes
	err        error
	// stirred says that something has come since Next last found no frame.
	stirred bool
	// refused and lacked are the outcome and the argument of the latest CanSend.
	refused bool
	lacked  int
}

// newLane returns a lane that must be closed, even with an error.
func newLane(device nic.Device, line *lifeline) (l *lane, mine end, err error) {
	line.hold()
	l = &lane{line: line, wake: make(chan struct{}, 1), closing: make(chan struct{})}
	l.queue, err = device.NewQueue(l.wake)
	if err != nil {
		return l, mine, err
	}
	info, register := device.Info(), l.queue.Register
	if !info.QueueBound {
		register = device.Register // the carrier's flushes use the rings too
		l.carrier = &carrier{lane: l, device: device, wake: l.wake, rail: nic.Rail{Info: info}}
		l.carrier.queue, err = device.NewQueue(l.wake)
		if err != nil {
			return l, mine, err
		}
		mine.Carrier = l.carrier.queue.Address()
	}
	l.tx.maxUnits = uint32(min(info.MaxMessage, ringSize) / unit)
	if err := l.tx.pin(register, nic.LocalWrite); err != nil {
		return l, mine, err
	}
	if err := l.rx.pin(register, nic.RemoteRead|nic.RemoteWrite); err != nil {
		return l, mine, err
	}
	mine.Queue, mine.RingKey = l.queue.Address(), l.rx.registration.PackKey()
	return l, mine, nil
}

func (l *lane) fail(err error) { l.err = cmp.Or(l.err, err) }

// poll takes the queue's events, and reports whether there may be more.
func (l *lane) poll() bool {
	if l.err != nil {
		return false
	}
	hungUp := l.line.hungUp.Load() // first, so that the peer's last frames are not missed
	n, err := l.queue.Poll(l.events[:])
	for _, e := range l.events[:n] {
		switch {
		case e.Kind == nic.Done:
			l.unfinished--
		case e.Number&creditFlag != 0:
			l.fail(l.tx.credit(e.Number))
		default:
			l.stirred = true
			l.fail(l.rx.arrive(e.Number))
		}
	}
	l.fail(err)
	if hungUp && n == 0 {
		l.fail(errHungUp)
	}
	l.Flush()
	return n > 0
}

// pump makes progress for a caller that has the lane to itself, until done or until ctx ends.
func (l *lane) pump(ctx context.Context, done func() bool) error {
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
	l.watcher.Go(func() {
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
	if l.stirred || l.err != nil || l.line.hungUp.Load() {
		return false
	}
	if l.refused && l.tx.hasRoom(l.lacked) {
		l.refused = false // what lacked the room may have been cancelled
		return false
	}
	return l.queue.Sleep() && (l.carrier == nil || l.carrier.sleep(l.tx.fits(carrierUnits, 0)))
}

func (l *lane) Awake() {}

func (l *lane) CanSend(size int) bool {
	l.refused, l.lacked = !l.tx.hasRoom(size), size
	return !l.refused
}

func (l *lane) Send(f *transport.Frame) error { return l.tx.send(f) }

func (l *lane) Flush() {
	if l.carrier != nil && l.carrier.owes.Load() {
		l.fail(l.carrier.speak(&l.tx))
	}
	if l.err == nil && l.tx.posted != l.tx.written {
		race.Sent()
		writes, err := l.tx.post(l.queue)
		l.unfinished += writes
		l.fail(err)
	}
	if l.err == nil && l.rx.owesCredit {
		started, err := l.queue.Signal(0, l.tx.ring.at(ringUnits), l.tx.scratch(), creditFlag|l.rx.consumed)
		l.fail(err)
		if started {
			l.unfinished++
			l.rx.reported, l.rx.owesCredit = l.rx.consumed, false
		}
	}
}

func (l *lane) Next() (head []byte, size int, err error) {
	for range ringUnits { // records that are not frames must not hold the step
		k, whole, err := l.rx.open()
		switch {
		case err != nil:
			return nil, 0, err
		case !whole && l.poll():
			continue
		case !whole:
			l.stirred = false
			return nil, 0, l.err
		}
		race.Received()
		l.rx.finish()
		if k == kindFrame {
			return l.rx.head, len(l.rx.unread), nil
		}
		if k != kindSkip {
			l.fail(l.carrier.hear(k, l.rx.head))
			break // it may have taken milliseconds. The lane is still stirred, so it does not sleep on the rest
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

// Trim keeps the rings, which are pinned.
func (l *lane) Trim() {
	l.tx.copier, l.rx.copier, l.rx.head = memcopy.Copier{}, memcopy.Copier{}, nil
}

func (l *lane) Close() {
	close(l.closing)
	l.watcher.Wait()
	if l.carrier != nil {
		_ = l.carrier.close()
		l.settle(&transport.Completions{Dropped: math.MaxUint64}) // so that the last frames are not held up
	}
	if l.line.closeBy.IsZero() && l.err == nil {
		l.line.closeBy = time.Now().Add(farewell)
	}
	ctx, cancel := context.WithDeadline(context.Background(), l.line.closeBy)
	defer cancel()
	_ = l.pump(ctx, func() bool { return l.unfinished == 0 && l.tx.posted == l.tx.written })

	if l.queue != nil {
		_ = l.queue.Close()
		l.tx.ring.release(l.queue)
	}
	l.rx.unread = nil
	_, _ = l.tx.close(), l.rx.close()
	l.line.release()
}
