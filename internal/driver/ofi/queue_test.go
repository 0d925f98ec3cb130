package ofi

import (
	"errors"
	"net/netip"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const pairSize = 1 << 18

// A pair is two connected queues, with some writes from the first to the second.
type pair struct {
	a, b        nic.Queue
	wake        chan struct{} // the first's
	here, there nic.Registration
	target      nic.Target // of there
	ops         []nic.Op
	segments    []nic.Segment
}

func newPair(t *testing.T, first, second nic.Device) *pair {
	wake := make(chan struct{}, 1)
	p := &pair{wake: wake, a: Must(first.NewQueue(wake)), b: Must(second.NewQueue(nil))}
	memory := Must(hostmem.Alloc(2 * pairSize))
	start := hostmem.Address(memory)
	p.here = Must(p.a.Register(nic.Memory{Address: start, Size: pairSize}, 0))
	p.there = Must(p.b.Register(nic.Memory{Address: start + pairSize, Size: pairSize}, nic.RemoteWrite))
	t.Cleanup(func() {
		Check(t, errors.Join(p.a.Close(), p.b.Close(), p.here.Close(), p.there.Close(), hostmem.Free(memory)))
	})
	Check(t, errors.Join(p.a.Connect(p.b.Address()), p.b.Connect(p.a.Address())))
	p.target = Must(p.a.ImportKey(p.there.PackKey()))
	for range 8 {
		p.ops = append(p.ops, nic.Op{Target: p.target, Segments: 1})
		p.segments = append(p.segments, nic.Segment{Address: uint64(start), Size: 8, Local: p.here.Local()})
	}
	return p
}

// signal also finishes connecting: libfabric leaks a socket if an endpoint closes half way.
func (p *pair) signal(t *testing.T) {
	started, seen, events := false, 0, make([]nic.Event, 1)
	Eventually(t, "a signal", func() bool {
		started = started || Must(p.a.Signal(1, p.target, p.segments[0], 0))
		seen += Must(p.a.Poll(events)) + Must(p.b.Poll(events))
		return seen == 2
	})
}

func openTCP(t *testing.T, listen netip.Addr) *device {
	d := openOne(t, Options{Provider: "tcp", Listen: listen})
	t.Cleanup(func() { Check(t, d.Close()) })
	return d
}

func TestClosingAtAnyMoment(t *testing.T) { closeAtAnyMoment(t, Options{Provider: "tcp"}) }

func TestNICClosingAtAnyMoment(t *testing.T) {
	nictest.NeedNIC(t)
	closeAtAnyMoment(t, Options{})
}

// Each step of connecting leaves the provider with something else half done.
func closeAtAnyMoment(t *testing.T, options Options) {
	if !beforeLoading(t) { // for the sockets that libfabric leaks
		return
	}
	d, events := openOne(t, options), make([]nic.Event, 1)
	defer func() { Check(t, d.Close()) }()
	for moment := range 16 {
		t.Run(strconv.Itoa(moment), func(t *testing.T) {
			p := newPair(t, d, d)
			for step := range moment / 2 {
				q := []nic.Queue{p.a, p.b}[step%2]
				Must(p.a.Signal(1, p.target, p.segments[0], 0))
				Must(q.Poll(events))
				time.Sleep(2 * time.Millisecond) // so that ofi_rxm looks at its connections again
			}
			Must(p.a.Signal(1, p.target, p.segments[0], 0))
			Check(t, []nic.Queue{p.a, p.b}[moment%2].Close())
		})
	}
	// The device still works, and survives a signal that is never read.
	t.Run("Unread", func(t *testing.T) {
		p := newPair(t, d, d)
		p.signal(t)
		Must(p.a.Signal(1, p.target, p.segments[0], 0))
		time.Sleep(Pause)
		Check(t, p.b.Close())
	})
}

func TestMovingBytesAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector empties the pool that calls into C use")
	}
	d := openTCP(t, netip.Addr{})
	p, events := newPair(t, d, d), make([]nic.Event, 4)
	round := func() {
		posted, signalled, seen := false, false, 0
		for deadline := clock.Now() + Patience; seen < 3; {
			posted = posted || Must(p.a.Post(1, true, p.ops, p.segments)) > 0
			signalled = signalled || Must(p.a.Signal(2, p.target, p.segments[0], 7))
			seen += Must(p.a.Poll(events)) + Must(p.b.Poll(events))
			if clock.Now() > deadline {
				t.Fatal("the events did not come")
			}
		}
	}
	if allocations := testing.AllocsPerRun(50, round); allocations != 0 {
		t.Fatalf("%v allocations in each round", allocations)
	}
}

func TestAnIdleQueueIsLeftAsleep(t *testing.T) {
	d := openTCP(t, netip.Addr{})
	p, events := newPair(t, d, d), make([]nic.Event, 1)
	p.signal(t)
	asleep := func() bool { return Must(p.a.Poll(events)) == 0 && p.a.Sleep() }
	Eventually(t, "sleep", asleep)
	Eventually(t, "a quiet spell", func() bool {
		select {
		case <-p.wake:
			Eventually(t, "sleep", asleep)
			return false
		case <-time.After(Pause):
			return true
		}
	})
}

func TestMemoryIsRegisteredWhileAQueuePosts(t *testing.T) {
	d := openTCP(t, netip.Addr{})
	p, events := newPair(t, d, d), make([]nic.Event, 8)
	p.signal(t)
	registered := Begin(func() (err error) {
		for range 300 {
			r := Must(d.Register(nic.Memory{Address: uintptr(p.segments[0].Address), Size: 1}, nic.RemoteRead))
			defer func() { err = errors.Join(err, r.Close()) }()
			runtime.Gosched()
		}
		return nil
	})
	for {
		select {
		case err := <-registered:
			Check(t, err)
			return
		default:
			Check(t, errors.Join(ErrOf(p.a.Post(1, true, p.ops, p.segments)), ErrOf(p.a.Poll(events)), ErrOf(p.b.Poll(events))))
		}
	}
}
