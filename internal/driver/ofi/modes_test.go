package ofi

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const likeEFA = fiMRLocal | fiMRVirtAddr | fiMRAllocated | fiMRProvKey

func (d *fakeProvider) open(t *testing.T) (a, b nic.Device) {
	t.Helper()
	devices, err := d.library(t).open(Options{})
	Check(t, err)
	if len(devices) != 2 || devices[0].Info().Name != "first" || devices[1].Info().Name != "second" {
		t.Fatalf("got %d devices, and not each domain once", len(devices))
	}
	t.Cleanup(func() { Check(t, errors.Join(devices[0].Close(), devices[1].Close())) })
	return devices[0], devices[1]
}

func TestStrictProviders(t *testing.T) {
	t.Run("LikeEFA", func(t *testing.T) {
		nictest.Run(t, func(t *testing.T) (a, b nic.Device) { return (&fakeProvider{name: "efa", mrMode: likeEFA}).open(t) })
	})
	t.Run("BoundWithOffsetsAndShortKeys", func(t *testing.T) {
		nictest.Run(t, func(t *testing.T) (a, b nic.Device) {
			return (&fakeProvider{name: "cxi", mrMode: fiMRLocal | fiMREndpoint, keySize: 1}).open(t)
		})
	})
}

func TestBoundMemoryThatMustBeClosedFirst(t *testing.T) {
	device, _ := (&fakeProvider{name: "cxi", mrMode: fiMREndpoint | fiMRProvKey, boundGoFirst: true}).open(t)
	memory := nic.Memory{Address: 4096, Size: 1}
	WantError(t, ErrOf(device.Register(memory, 0)), nil, "one queue")
	q, other := Must(device.NewQueue(nil)), Must(device.NewQueue(nil))
	mine, theirs := Must(q.Register(memory, 0)), Must(other.Register(memory, 0))
	Check(t, q.Connect(other.Address()))
	WantError(t, ErrOf(q.Signal(1, nic.Target{}, nic.Segment{Address: 4096, Size: 1, Local: theirs.Local()}, 0)), nil, "does not allow")
	Check(t, q.Close())
	if current.live[address(theirs.(*registration).mr)] == nil {
		t.Fatal("another queue's registration was closed")
	}
	Check(t, errors.Join(mine.Close(), other.Close(), theirs.Close()))
}

func TestOpeningIsAllOrNothing(t *testing.T) {
	for name, mrMode := range map[string]uint32{"cxi": fiMREndpoint | fiMRProvKey, "efa": likeEFA} {
		t.Run(name, func(t *testing.T) {
			whole := &fakeProvider{name: name, mrMode: mrMode}
			whole.open(t)
			defer func() { current = whole }()
			for step := range whole.steps {
				d := &fakeProvider{name: name, mrMode: mrMode, failAt: step + 1}
				WantError(t, ErrOf(d.library(t).open(Options{})), nil, name, "invalid argument")
			}
		})
	}
}

func TestWhatEFAEmulatesIsIrrevocable(t *testing.T) {
	for want, emulated := range map[nic.Access]map[int]bool{
		0:                                {fiOptEFAEmulatedRead: false, fiOptEFAEmulatedWrite: false},
		nic.RemoteWrite:                  {fiOptEFAEmulatedRead: false, fiOptEFAEmulatedWrite: true},
		nic.RemoteRead | nic.RemoteWrite: nil,
	} {
		t.Run(fmt.Sprint(want), func(t *testing.T) {
			first, _ := (&fakeProvider{name: "efa", mrMode: likeEFA, emulated: emulated}).open(t)
			if got := first.Info().Irrevocable; got != want {
				t.Fatal("got", got)
			}
		})
	}
}

func TestEFAMayNotCallCUDA(t *testing.T) {
	first, _ := (&fakeProvider{name: "efa", mrMode: likeEFA, gpu: true}).open(t)
	q := Closing(t, Must(first.NewQueue(nil)))
	if !pointer[fakeEP](address(q.(*queue).endpoint)).noCUDA {
		t.Fatal("it may, so it would fail on memory from cuMemMap")
	}
}

func TestAnErrorOfNoOperationFailsTheQueue(t *testing.T) {
	first, second := (&fakeProvider{name: "efa", mrMode: likeEFA}).open(t)
	p, events := newPair(t, first, second), make([]nic.Event, 1)
	Check(t, ErrOf(p.a.Poll(events)))
	pointer[fakeEQ](address(p.a.(*queue).eq)).err = errNoMemory
	WantError(t, ErrOf(p.a.Poll(events)), errNoMemory, "the endpoint failed", "4113")
}

func TestACacheIsRefused(t *testing.T) {
	d := &fakeProvider{name: "efa", mrMode: likeEFA, cache: true}
	WantError(t, ErrOf(d.library(t).open(Options{})), errCache, "FI_MR_CACHE_MAX_COUNT=0")
}

func TestSoftwareIsNeverTheDefault(t *testing.T) {
	d := &fakeProvider{name: "tcp"}
	WantError(t, ErrOf(d.library(t).open(Options{})), errs.ErrNotFound, "efa, verbs;ofi_rxm")
}

func TestGPUMemory(t *testing.T) {
	memory := func(descriptor int) nic.Memory {
		return nic.Memory{Address: 0x7000, Size: 100, GPU: &nic.GPU{Ordinal: 3, DMABuf: descriptor, Offset: 0x2000}}
	}
	for name, test := range map[string]struct {
		version    uint32
		descriptor int
		want       dmabuf
	}{
		"ByDMABuf":     {versionDMABuf, 9, dmabuf{9, 0x2000, 100, 0x5000}},
		"NoDescriptor": {versionDMABuf, -1, dmabuf{}},
		"OldLibrary":   {versionDMABuf - 1, 9, dmabuf{}},
	} {
		t.Run(name, func(t *testing.T) {
			d := &fakeProvider{name: "efa", mrMode: likeEFA, gpu: true}
			first, _ := d.open(t)
			first.(*device).library.version = test.version
			Check(t, Must(first.Register(memory(test.descriptor), nic.RemoteRead)).Close())
			if d.lastMR.iface != fiHMemCUDA || d.lastMR.cuda != 3 || d.lastBuf != test.want ||
				test.want == (dmabuf{}) && *d.lastMR.iov != (iovec{0x7000, 100}) {
				t.Fatalf("registered %+v with %+v", d.lastMR, d.lastBuf)
			}
		})
	}
	t.Run("OutOfReach", func(t *testing.T) {
		first, _ := (&fakeProvider{name: "efa", mrMode: likeEFA}).open(t)
		WantError(t, ErrOf(first.Register(memory(9), 0)), nil, "GPU", "FI_HMEM")
	})
}

func TestSmallReadsIntoAGPUAreLeftToTheNIC(t *testing.T) {
	for gpu, want := range map[bool]string{false: "1", true: "0"} {
		t.Run(fmt.Sprint(gpu), func(t *testing.T) {
			t.Setenv("FI_OFI_RXM_USE_SRX", "0") // so that it is put back
			t.Setenv("MLX5_SCATTER_TO_CQE", "1")
			(&fakeProvider{name: "verbs;ofi_rxm", mrMode: likeEFA, gpu: gpu}).open(t)
			if got := os.Getenv("MLX5_SCATTER_TO_CQE"); got != want {
				t.Fatalf("MLX5_SCATTER_TO_CQE is %q", got)
			}
		})
	}
}

func TestTheLockedMemoryLimitIsNamed(t *testing.T) {
	var limit unix.Rlimit
	Check(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 0, Max: limit.Max}))
	defer func() { Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()
	d := &fakeProvider{name: "efa", mrMode: likeEFA}
	first, _ := d.open(t)
	d.registerError = errNoMemory
	WantError(t, ErrOf(first.Register(nic.Memory{Address: 4096, Size: 1}, 0)), errs.ErrLimit, "ulimit -l")
}

func TestAPeerThatIsNeverReached(t *testing.T) {
	defer func(old time.Duration) { connectTimeout = old }(connectTimeout)
	connectTimeout = 5 * time.Millisecond
	first, second := (&fakeProvider{name: "efa", mrMode: likeEFA, unreachable: true}).open(t)
	p := newPair(t, first, second)
	var err error
	Eventually(t, "the failure", func() bool {
		_, err = p.a.Post(1, true, p.ops, p.segments)
		return err != nil
	})
	WantError(t, err, nil, "has not reached the peer")
}

func TestBadOperationsNeverReachTheProvider(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*pair)
		want  string
	}{
		"NoRegistration":  {func(p *pair) { p.segments[0].Local = 1 << 31 }, "does not allow"},
		"Deregistered":    {func(p *pair) { _ = p.here.Close() }, "does not allow"},
		"BeforeTheStart":  {func(p *pair) { p.segments[0].Address-- }, "does not allow"},
		"PastTheEnd":      {func(p *pair) { p.segments[0].Size = pairSize + 1 }, "does not allow"},
		"TooLong":         {func(p *pair) { p.segments[0].Size = fakeMessage + 1 }, "131072 are allowed"},
		"NoSegments":      {func(p *pair) { p.ops[0].Segments = 0 }, "0 segments"},
		"TooManySegments": {func(p *pair) { p.ops[0].Segments = fakeSegments + 1 }, "3 that are allowed"},
	} {
		t.Run(name, func(t *testing.T) {
			d := &fakeProvider{name: "cxi", mrMode: likeEFA}
			first, second := d.open(t)
			p := newPair(t, first, second)
			test.spoil(p)
			WantError(t, ErrOf(p.a.Post(1, true, p.ops, p.segments)), nil, test.want)
			if d.starts != 0 {
				t.Fatal("the provider saw the operation")
			}
		})
	}
}
