package cuda_test

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
)

func TestMain(m *testing.M) {
	// libfabric's tcp provider loses a socket if an endpoint closes while it connects, and librdmacm keeps its devices.
	leaktest.Foreign = regexp.MustCompile(`socket:|infiniband`)
	cudatest.Main(m)
}

// A fixture is an agent that copies for a test.
type fixture struct {
	*ferry.Agent
	t      testing.TB
	driver cudatest.Driver
}

func newFixture(t testing.TB, driver cudatest.Driver) fixture {
	return fixture{conformance.NewAgent(t, "agent", ferry.Config{}), t, driver.For(t)}
}

// A tensor is the program's own device memory, and its region.
type tensor struct {
	*ferry.Region
	cudatest.Tensor
	memory *cuda.Memory
}

func (s fixture) tensor(device int, content []byte) tensor {
	return s.wrap(s.driver.GPU(device).Tensor(content), len(content))
}

func (s fixture) wrap(own cudatest.Tensor, size int) tensor {
	memory := Must(cuda.Wrap(uintptr(own.Start), int64(size)))
	s.t.Cleanup(func() { Await(s.t, memory.Released(), "other processes to unmap") })
	return tensor{s.closedFirst(Must(s.Attach(memory))), own, memory}
}

// closedFirst closes a region before the test frees its memory.
func (s fixture) closedFirst(r *ferry.Region) *ferry.Region {
	s.t.Cleanup(func() { Check(s.t, r.Close()) })
	return r
}

func (m tensor) content() []byte { return m.Read(0, int(m.Size())) }

func (s fixture) host(content []byte) *ferry.Region {
	r := Must(s.Alloc(int64(len(content))))
	copy(r.Bytes(), content)
	return r
}

func (s fixture) copy(dst, src ferry.List) error {
	return s.Copy(Context(s.t), dst, src, ferry.CopyOptions{})
}

func TestConformance(t *testing.T) {
	for name, transports := range map[string][]ferry.Transport{"default": nil, "tcp": {ferry.TCP()}} {
		t.Run(name, func(t *testing.T) {
			driver := cudatest.Use(t)
			count, made := Must(driver.Count()), 0
			conformance.Run(t, conformance.Harness{
				Config: func() ferry.Config { return ferry.Config{Transports: transports} },
				NewRegion: func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
					made++
					m := fixture{agent, t, driver.For(t)}.tensor(made/2%count, content)
					return m.Region, m.Tensor
				},
			})
		})
	}
}

func TestAllocatedMemoryIsZeroedAndIsAStore(t *testing.T) {
	const size = 3000
	driver := cudatest.Use(t)
	last := Must(driver.Count()) - 1
	m := Must(cuda.Alloc(last, size))
	if found := Must(driver.Find(cu.Address(m.Pointer()))); m.Device() != last || found.Ordinal != last || m.Size() != size {
		t.Fatalf("got %d bytes on GPU %d, in %+v", m.Size(), m.Device(), found)
	}
	WantBytes(t, Must(io.ReadAll(io.NewSectionReader(m, 0, 2*size))), make([]byte, size))
	if n, err := m.WriteAt(Noise(1, size+1), 0); n != size || !errors.Is(err, ferry.ErrRange) || !strings.Contains(err.Error(), "past the end") {
		t.Fatalf("a write past the end gave %d and %v", n, err)
	}
	Check(t, iotest.TestReader(io.NewSectionReader(m, size-100, 100), Noise(1, size)[size-100:]))
	WantError(t, ErrOf(m.ReadAt(make([]byte, 1), -1)), ferry.ErrRange)

	Check(t, errors.Join(m.Close(), m.Close()))
	WantError(t, ErrOf(m.ReadAt(make([]byte, 1), 0)), ferry.ErrClosed)

	s := newFixture(t, driver)
	Check(t, s.copy(Must(s.Attach(Must(cuda.Alloc(0, 0)))).All(), ferry.List{}))
}

func TestWrappedMemoryIsFoundAndNeverFreed(t *testing.T) {
	s := newFixture(t, cudatest.Use(t))
	for _, device := range Must(cuda.Devices()) {
		if device.Name == "" || device.BusID == "" || device.Size <= 0 {
			t.Fatalf("got %+v", device)
		}
		own := s.driver.GPU(device.Ordinal).Tensor(Noise(1, 1000))
		m := Must(cuda.Wrap(uintptr(own.Start)+3, 990))
		Must(m.WriteAt(Filled(7, 990), 0))
		Check(t, m.Close())
		if m.Device() != device.Ordinal {
			t.Fatalf("memory of GPU %d was found on %d", device.Ordinal, m.Device())
		}
		want := Noise(1, 1000)
		copy(want[3:], Filled(7, 990))
		WantBytes(t, own.Read(0, 1000), want)
	}
}

func TestBadMemoryIsRefusedWithItsCause(t *testing.T) {
	driver := cudatest.Use(t)
	gpu, m := driver.GPU(0), Must(cuda.Alloc(0, 2<<20))
	gpu.Tensor(nil) // which may adjoin it
	plain := bytes.Clone(Noise(1, 1<<20))
	WantError(t, ErrOf(cuda.Wrap(uintptr(cu.AddressOf(plain)), 8)), ferry.ErrRange, "not a device pointer", "host pointer")
	WantError(t, ErrOf(cuda.Wrap(0, 0)), ferry.ErrRange, "not a device pointer")
	WantError(t, ErrOf(cuda.Wrap(uintptr(cu.AddressOf(gpu.Pinned(64))), 8)), ferry.ErrRange, "page-locked host memory")
	WantError(t, ErrOf(cuda.Wrap(m.Pointer()+2<<20-100, 101)), ferry.ErrRange, "ends after 100 bytes")
	WantError(t, ErrOf(cuda.Wrap(m.Pointer(), 1<<63-1)), ferry.ErrRange, "ends after")
	WantError(t, ErrOf(cuda.Wrap(m.Pointer(), -1)), ferry.ErrRange, "negative")
	WantError(t, ErrOf(cuda.Alloc(0, -1)), ferry.ErrRange, "negative")
	WantError(t, ErrOf(cuda.Alloc(-1, 8)), ferry.ErrNotFound, "no GPU -1")
	WantError(t, ErrOf(cuda.Alloc(Must(driver.Count()), 8)), ferry.ErrNotFound, "this process sees")
	WantError(t, ErrOf(cuda.Alloc(0, Must(cuda.Devices())[0].Size+1)), ferry.ErrLimit, "on GPU 0", "out of memory")
	Check(t, m.Close())
}

func TestMemoryThatIsMappedInParts(t *testing.T) {
	const granule = 64 << 10
	fake := cudatest.UseFake(t)
	s, segment := newFixture(t, fake.Driver), fake.GPU(1).Segment(8, false)
	segment.Map(3)
	start := uintptr(segment.Start)
	WantError(t, ErrOf(cuda.Wrap(start+10, 3*granule)), ferry.ErrRange, "ends after 196598 bytes")
	WantError(t, ErrOf(cuda.Wrap(start+4*granule, 8)), ferry.ErrRange, "cannot reach")

	m := Must(cuda.Wrap(start+10, 2*granule))
	mapped, from, to := s.closedFirst(Must(s.Attach(m))), s.tensor(0, Noise(1, 2*granule)), s.tensor(0, make([]byte, 2*granule))
	Check(t, errors.Join(s.copy(mapped.All(), from.All()), m.Fallback(), s.copy(to.All(), mapped.All())))
	WantBytes(t, to.content(), Noise(1, 2*granule))
	WantError(t, m.Fallback(), nil, "peer access does not cover")
}

func TestTheCallersContextIsLeftAlone(t *testing.T) {
	driver := cudatest.Use(t)
	use := func() {
		before := driver.CurrentContext()
		m := Must(cuda.Alloc(0, 8))
		Check(t, errors.Join(ErrOf(m.WriteAt(make([]byte, 8), 0)), m.Stream(0).Mark()(t.Context()), m.Close()))
		if after := driver.CurrentContext(); after != before {
			t.Fatalf("the context was %#x and is now %#x", before, after)
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	use()
	driver.GPU(Must(driver.Count()) - 1).Do(func(cu.Current) error {
		use()
		return nil
	})
}
