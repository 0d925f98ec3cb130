package rails

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// newLanes returns the two ends of a link, which nothing polls.
func newLanes(t *testing.T) (network *softnic.Network, lanes [2]*lane) {
	network = new(softnic.Network)
	var ends [2]laneAddress
	for i := range lanes {
		conn, _ := net.Pipe()
		driver := func(netip.Addr) ([]nic.Device, error) { return []nic.Device{network.NewDevice(softnic.Options{})}, nil }
		k := Must(Must(New("soft", driver).(transport.Opener).Open(netip.Addr{}, 0)).(*opened).newLink(conn, i == 0))
		k.hasRMA = true
		lanes[i] = k.newLane(pair{})
		k.unref()
		t.Cleanup(lanes[i].discard)
		ends[i] = Must(lanes[i].open())
	}
	Check(t, errors.Join(ErrOf(lanes[0].connect(ends[1])), ErrOf(lanes[1].connect(ends[0]))))
	return network, lanes
}

// An owner's offer may stand for a revocation that came after the other end had revalidated its keys.
func TestAnOfferThatCrossesAnotherIsReported(t *testing.T) {
	_, lanes := newLanes(t)
	for _, l := range lanes {
		l.rma.Reset(errors.New("its own cause"))
		WantError(t, l.rma.Poll().ResetCause, nil, "its own cause")
	}
	var broke error
	Eventually(t, "the queues to be ready", func() bool {
		for _, l := range lanes {
			l.Flush()
			_, _, err := l.Next()
			Check(t, err)
		}
		broke = errors.Join(broke, lanes[0].rma.Poll().ResetCause)
		return lanes[0].rma.Begin() != nil
	})
	WantError(t, broke, errPeerReset)
}

// A goneDevice makes queues that find no peer while gone is set.
type goneDevice struct {
	nic.Device
	gone bool
}

type goneQueue struct {
	nic.Queue
	device *goneDevice
}

func (d *goneDevice) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	q, err := d.Device.NewQueue(wake)
	return goneQueue{q, d}, err
}

func (q goneQueue) Connect(address []byte) error {
	if q.device.gone {
		return nic.ErrNoQueue
	}
	return q.Queue.Connect(address)
}

func TestAnOfferOfAQueueThatHasGoneIsPassedOverForAWhile(t *testing.T) {
	_, lanes := newLanes(t)
	q := lanes[1].rma
	device := &goneDevice{Device: q.device}
	q.device = device
	var err error
	until := func(what string, done func() bool) {
		Eventually(t, what, func() bool {
			for _, l := range lanes {
				l.Flush()
				_, _, failure := l.Next()
				err = errors.Join(err, failure)
			}
			return err != nil || done()
		})
	}
	for _, comesBack := range []bool{true, false} {
		device.gone = true
		lanes[0].rma.Reset(errHungUp)
		until("an offer to fail", func() bool { return q.giveUpAt != 0 })
		Check(t, err)
		device.gone, q.giveUpAt = !comesBack, 1
		until("the queues to be ready", func() bool { return q.ready && lanes[0].rma.ready })
		if comesBack {
			Check(t, err)
		}
	}
	WantError(t, err, nic.ErrNoQueue)
}

func TestAFloodOfOffersDoesNotKeepThePoller(t *testing.T) {
	network, lanes := newLanes(t)
	from, to := lanes[0], lanes[1]
	for range 100 {
		from.rma.Reset(errHungUp)
		Check(t, from.rma.sendControl(&from.tx))
	}
	from.Flush()
	before := network.Counts().Queues
	Eventually(t, "an offer", func() bool {
		_, _, err := to.Next()
		Check(t, err)
		return network.Counts().Queues > before
	})
	if made := network.Counts().Queues - before; made != 1 {
		t.Errorf("one call made %d queues", made)
	}
	if to.Sleep(false) {
		t.Error("the lane sleeps on the other offers")
	}
}

// What lacked the room may have been cancelled, and then nothing asks again.
func TestRoomThatNobodyWantsDoesNotKeepALaneAwake(t *testing.T) {
	_, lanes := newLanes(t)
	l := lanes[0]
	l.tx.written, l.tx.posted = ringUnits, ringUnits
	if l.CanSend(0) {
		t.Fatal("a full ring has room")
	}
	Check(t, l.tx.credit(ringUnits))
	if first, second := l.Sleep(false), l.Sleep(false); first || !second {
		t.Errorf("Sleep returned %t and then %t", first, second)
	}
}

// ringAsShare returns keys of a share whose ranges are all the lane's ring.
func ringAsShare(l *lane, ranges int) *wire.Keys {
	return &wire.Keys{Rails: 1, Ends: make([]int64, ranges), Packed: slices.Repeat([][]byte{l.rx.registration.PackKey()}, ranges)}
}

// A soft NIC panics if a key is posted after its release, or is released while it is posted.
func TestAKeyOutlastsTheBatchThatUsesIt(t *testing.T) {
	network, lanes := newLanes(t)
	q, share := lanes[0].rma, ringAsShare(lanes[1], 1)
	network.Stall(true)
	b := q.Begin()
	b.Ops, b.Segments = []nic.Op{{Target: Must(q.ImportKeys(share))[0], Segments: 1}}, []nic.Segment{lanes[0].tx.scratch()}
	q.ReleaseKeys(share)
	q.Post(3)
	q.Poll()
	network.Stall(false)
	Eventually(t, "the completion", func() bool { return q.Poll().Completed == 1<<3 })
	if released := network.Counts().Releases; released != 1 {
		t.Errorf("%d keys were released", released)
	}
}

func TestImportedKeysAreBounded(t *testing.T) {
	network, lanes := newLanes(t)
	q, before := lanes[0].rma, network.Counts().Imports
	for range maxImportedKeys/1024 + 3 {
		Must(q.ImportKeys(ringAsShare(lanes[1], 1024)))
		q.Poll()
	}
	if c := network.Counts(); c.Imports-c.Releases-before != maxImportedKeys {
		t.Errorf("%d keys are held", c.Imports-c.Releases-before)
	}
}

func TestNoKeyIsImportedOnAQueueThatWasJustReset(t *testing.T) {
	_, lanes := newLanes(t)
	q := lanes[0].rma
	q.Begin()
	q.Reset(errHungUp)
	WantError(t, ErrOf(q.ImportKeys(ringAsShare(lanes[1], 1))), errResetMeanwhile)
}

func TestReleasedKeysAreImportedAgain(t *testing.T) {
	_, lanes := newLanes(t)
	q, share := lanes[0].rma, ringAsShare(lanes[1], 1)
	use := func() nic.Target {
		q.Begin()
		return Must(q.ImportKeys(share))[0]
	}
	first, second := use(), use()
	q.ReleaseKeys(share)
	q.Poll()
	if third := use(); second != first || third == first {
		t.Errorf("got %v and %v, and after the release %v", first, second, third)
	}
}

func TestAnRMAQueueThatIsSilentAfterItsResetFailsTheLane(t *testing.T) {
	network, lanes := newLanes(t)
	l, share, resets := lanes[0], ringAsShare(lanes[1], 1), 0
	network.Stall(true)
	Eventually(t, "the lane to fail", func() bool {
		_, _, err := lanes[1].Next()
		Check(t, err)
		if errors.Is(l.rma.Poll().ResetCause, errSilentRMA) {
			resets++
		}
		if b := l.rma.Begin(); b != nil && !l.rma.busy() {
			b.Ops, b.Segments = []nic.Op{{Target: Must(l.rma.ImportKeys(share))[0], Segments: 1}}, []nic.Segment{l.tx.scratch()}
			l.rma.Post(0)
		}
		if l.outstanding == 0 && !l.rx.creditPending { // so that the ring is never what is silent
			l.checkSilence()
		}
		_, _, err = l.Next()
		return err != nil
	})
	WantError(t, l.err, errSilentRMA)
	if resets != 1 {
		t.Errorf("the queue was reset %d times", resets)
	}
}
