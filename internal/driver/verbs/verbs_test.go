package verbs

import (
	"os"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func closing[T interface{ Close() error }](t *testing.T, value T) T {
	t.Cleanup(func() { Check(t, value.Close()) })
	return value
}

func openAll(t *testing.T) []nic.Device {
	nictest.NeedNIC(t)
	devices, err := Open(Options{GID: -1})
	Check(t, err)
	for _, d := range devices {
		closing(t, d)
	}
	return devices
}

func openOne(t *testing.T) *device { return openAll(t)[0].(*device) }

func TestNICContract(t *testing.T) {
	nictest.NeedNIC(t)
	nictest.Run(t, func(t *testing.T) (a, b nic.Device) {
		devices := openAll(t)
		if os.Getenv("RDMA_VM") == "1" {
			return devices[0], devices[1]
		}
		return devices[0], devices[0] // real ports of one host need not reach each other
	})
}

func TestNICOpensByName(t *testing.T) {
	d := openOne(t)
	leaktest.During(t)
	name := d.Info().Name
	t.Log(name, d.Info().Detail, d.qpSize)
	if mtu := d.Info().MTU; os.Getenv("RDMA_VM") == "1" && mtu != 1024 { // the most that fits in Ethernet's 1500
		t.Errorf("the MTU is %d", mtu)
	}
	again := Must(Open(Options{Devices: []string{name}, GID: d.port.Load().gid.index}))
	if got := closing(t, again[0]).Info(); len(again) != 1 || got != d.Info() {
		t.Fatalf("got %d devices, the first being %+v; want only %+v", len(again), got, d.Info())
	}
	WantError(t, ErrOf(Open(Options{Devices: []string{name, "absent"}, GID: -1})), errs.ErrNotFound, `"absent"`, d.port.Load().device)
	WantError(t, ErrOf(Open(Options{Devices: []string{name}, GID: 256})), errs.ErrNotFound, name, "no GID index 256")
}

func TestNICFallsBackToASmallerQueue(t *testing.T) {
	nictest.NeedNIC(t)
	usual := qpSizes
	defer func() { qpSizes = usual }()
	qpSizes = []qpSize{{1024, 16, 1 << 24}, {100, 2, 0}}
	if got := openOne(t).Info().MaxSegments; got != 2 {
		t.Fatalf("a write takes %d segments, want 2", got)
	}
	leaktest.During(t)
	qpSizes = qpSizes[:1]
	WantError(t, ErrOf(Open(Options{GID: -1})), nil, "cannot make a reliable connection", "ibv_create_qp: invalid argument")
}

func allocate(t *testing.T, size int) ([]byte, nic.Memory) {
	bytes := Must(hostmem.Alloc(size))
	t.Cleanup(func() { Check(t, hostmem.Free(bytes)) })
	return bytes, nic.Memory{Address: hostmem.Address(bytes), Size: int64(size)}
}

// A loop is a connection that can move the first half of some memory to the second.
type loop struct {
	a, b   nic.Queue
	wake   chan struct{}
	bytes  []byte
	from   []nic.Segment
	to     []nic.Op
	events []nic.Event
}

func newLoop(t *testing.T, a, b *device, size int) *loop {
	bytes, memory := allocate(t, 2*size)
	copy(bytes, Noise(1, size))
	source, target := closing(t, Must(a.Register(memory, nic.LocalWrite))), closing(t, Must(b.Register(memory, nic.RemoteRead|nic.RemoteWrite)))
	l := &loop{wake: make(chan struct{}, 1), bytes: bytes, events: make([]nic.Event, 1)}
	l.from = []nic.Segment{{Address: uint64(memory.Address), Size: uint32(size), Local: source.Local()}}
	l.a, l.b = closing(t, Must(a.NewQueue(l.wake))), closing(t, Must(b.NewQueue(nil)))
	Check(t, l.a.Connect(l.b.Address()))
	Check(t, l.b.Connect(l.a.Address()))
	l.to = []nic.Op{{Target: Must(l.a.ImportKey(target.PackKey())), Segments: 1}}
	l.to[0].Address += uint64(size)
	return l
}

// await waits for one event or an error, and allocates nothing. The queue's retries bound the wait.
func (l *loop) await(q nic.Queue) error {
	for {
		if n, err := q.Poll(l.events); n > 0 || err != nil {
			return err
		}
		if q == l.a && q.Sleep() {
			<-l.wake
		}
	}
}

func TestNICAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector empties the pool that calls into C draw on")
	}
	d := openOne(t)
	l := newLoop(t, d, d, 8)
	if allocations := testing.AllocsPerRun(2*receivesAtOnce, func() {
		Must(l.a.Post(1, true, l.to, l.from))
		Must(l.a.Signal(2, l.to[0].Target, l.from[0], 3))
		for _, q := range [...]nic.Queue{l.a, l.a, l.b} {
			Check(t, l.await(q))
		}
	}); allocations > 0 {
		t.Fatalf("a round allocates %v times", allocations)
	}
}

func TestNICsWithDifferentLimitsAgree(t *testing.T) {
	const size, reads = 5000, 20
	large, small := openOne(t), openOne(t)
	small.port.Load().link.activeMTU, small.port.Load().limits.maxQPRdAtom = mtu256, 1
	l := newLoop(t, large, small, size)
	Must(l.a.Post(1, true, l.to, l.from))
	Check(t, l.await(l.a))
	clear(l.bytes[:size])
	Must(l.a.Post(2, false, slices.Repeat(l.to, reads), slices.Repeat(l.from, reads)))
	Check(t, l.await(l.a))
	WantBytes(t, l.bytes[:size], Noise(1, size))
	WantError(t, l.a.Connect(l.b.Address()), nil, "already connected")
}

func TestNICFailuresWakeASleeperAndAreNamed(t *testing.T) {
	t.Run("BadKey", func(t *testing.T) {
		d := openOne(t)
		l := newLoop(t, d, d, 8)
		l.to[0].Key++
		Must(l.a.Post(1, true, l.to, l.from))
		WantError(t, l.await(l.a), nil, "remote access error")
	})
	t.Run("PeerGone", func(t *testing.T) {
		d := openOne(t)
		l := newLoop(t, d, d, 8)
		Check(t, l.b.Close())
		Must(l.a.Post(1, true, l.to, l.from))
		WantError(t, l.await(l.a), nil, "transport retries exceeded")
	})
	t.Run("NICGone", func(t *testing.T) {
		d := openOne(t)
		l := newLoop(t, d, d, 8)
		result := Begin(func() error { return l.await(l.a) })
		WantPending(t, result, "an idle queue")
		var events []nic.PortEvent
		defer d.Watch(func(e nic.PortEvent) { events = append(events, e) })()
		d.handle(&ibvAsyncEvent{eventType: eventDeviceFatal})
		WantError(t, Await(t, result, "the failure"), errFatal)
		d.handle(&ibvAsyncEvent{eventType: eventPortActive})
		if !slices.Equal(events, []nic.PortEvent{nic.PortFatal}) {
			t.Errorf("a watcher has heard %v", events)
		}
	})
}

// Host memory stands in for a GPU's, as peer memory is registered by the same call.
func TestNICRegistersGPUMemory(t *testing.T) {
	d := openOne(t)
	p := closing(t, Must(newQueuePair(d, nil)))
	_, memory := allocate(t, 4096)
	notABuffer := int(closing(t, Must(os.Open(os.DevNull))).Fd())
	for _, memory.GPU = range []*nic.GPU{{DMABuf: -1}, {DMABuf: notABuffer}, nil} {
		r := Must(d.Register(memory, nic.RemoteWrite))
		if inlines := p.inlines(nic.Segment{Size: 1, Local: r.Local()}); inlines != (memory.GPU == nil && d.qpSize.inline > 0) {
			t.Errorf("with GPU %v, whether the CPU copies a signal is %v", memory.GPU, inlines)
		}
		Check(t, r.Close())
	}
	unmapped := nic.Memory{Address: 4096, Size: 4096, GPU: &nic.GPU{Ordinal: 3, DMABuf: -1}}
	WantError(t, ErrOf(d.Register(unmapped, 0)), nil, "GPU 3", "nvidia-peermem", "bad address")
	unmapped.GPU.DMABuf = notABuffer
	if regDMABufMR.address != 0 {
		WantError(t, ErrOf(d.Register(unmapped, 0)), nil, "GPU 3", "ibv_reg_dmabuf_mr", "ibv_reg_mr")
	}
}
