package cuda_test

import (
	"errors"
	"net/netip"
	"os"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/driver/ofi"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
	"github.com/ferry-xfer/ferry/store/cuda"
)

const (
	rdmaSize = 2 << 20
	flushes  = "cuFlushGPUDirectRDMAWrites"
)

// A fabric is libfabric's tcp provider, which knows no GPU unless it is made to reach the fake's.
type fabric struct {
	cudatest.Fake
	cudatest.NICCounts
	hostOnly     bool
	cancelsReads bool

	soft    *softnic.Network // stands in for the provider, unless it is nil
	options softnic.Options
}

func newFabric(t *testing.T) *fabric {
	fabrictest.Need(t)
	return &fabric{Fake: cudatest.UseFake(t)}
}

func (f *fabric) config() ferry.Config {
	var t ferry.Transport
	hook.Point(&t, rails.New("fabric", func(listen netip.Addr) ([]nic.Device, error) {
		if f.soft != nil {
			return []nic.Device{f.NIC(f.soft.NewDevice(f.options), &f.NICCounts)}, nil
		}
		devices, err := ofi.Open(ofi.Options{Provider: "tcp", Listen: listen})
		for i := 0; i < len(devices) && !f.hostOnly; i++ {
			devices[i] = f.NIC(devices[i], &f.NICCounts)
			if !f.cancelsReads {
				devices[i] = readingNIC{devices[i]}
			}
		}
		return devices, err
	}))
	return ferry.Config{Transports: []ferry.Transport{t}}
}

type readingNIC struct{ nic.Device }

func (c readingNIC) Info() nic.Info {
	info := c.Device.Info()
	info.UnsafeReads = nil
	return info
}

// rdmaFixture has rdmaSize bytes of GPU memory at each end. The owner's start as Noise(1).
type rdmaFixture struct {
	*conformance.Pair
	t            *testing.T
	mine, theirs *cuda.Memory
	local        *ferry.Region
	share        *ferry.Share
	remote       *ferry.Region
}

func (f *fabric) newPair(t *testing.T, access ferry.Access) rdmaFixture {
	s := rdmaFixture{Pair: conformance.Harness{Config: f.config}.NewPair(t), t: t}
	s.mine, s.theirs = Must(cuda.Alloc(0, rdmaSize)), Must(cuda.Alloc(1, rdmaSize+2*blockSize))
	Must(s.theirs.WriteAt(Noise(1, rdmaSize), blockSize))
	s.local = Must(s.Initiator.Attach(s.mine))
	s.share = Must(s.Owner.Share(Must(s.Owner.Attach(s.theirs)).Range(blockSize, rdmaSize), ferry.ShareOptions{Access: access}))
	s.remote = Must(s.Peer.Open(s.Ctx, s.share.Name()))
	return s
}

func (s rdmaFixture) want(m *cuda.Memory, off int64, seed byte) {
	s.t.Helper()
	got := make([]byte, rdmaSize)
	Must(m.ReadAt(got, off))
	WantBytes(s.t, got, Noise(seed, rdmaSize))
}

// read and write return their fallback reason.
func (s rdmaFixture) read() error {
	s.t.Helper()
	request := s.Start(s.local.All(), s.remote.All(), "")
	Check(s.t, request.Wait())
	s.want(s.mine, 0, 1)
	return request.Fallback()
}

func (s rdmaFixture) write() error {
	s.t.Helper()
	Must(s.mine.WriteAt(Noise(2, rdmaSize), 0))
	request := s.Start(s.remote.All(), s.local.All(), "written")
	s.WantNotification("written")
	s.want(s.theirs, blockSize, 2)
	Check(s.t, request.Wait())
	return request.Fallback()
}

func (f *fabric) harness() conformance.Harness {
	made := 0
	f.cancelsReads = true
	return conformance.Harness{
		Path: "fabric", Config: f.config, OneProcess: f.soft != nil,
		NewRegion: func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
			made++
			driver := f.For(t)
			// The attribute counts when a region is attached, so every third is on a GPU that needs flushes.
			cudatest.Fake{Driver: driver}.Set(cu.RDMAOrdering, int32(100*(made%3)))
			m := fixture{agent, t, driver}.tensor(made/2%2, content)
			return m.Region, m.Tensor
		},
	}
}

func TestConformanceOnLibfabric(t *testing.T) { conformance.Run(t, newFabric(t).harness()) }

func TestConformanceOnSoftNICs(t *testing.T) {
	conformance.Run(t, (&fabric{Fake: cudatest.UseFake(t), soft: new(softnic.Network)}).harness())
}

func TestAWriteToAGPUIsNotDoneWhileItIsInTheNIC(t *testing.T) {
	f := &fabric{Fake: cudatest.UseFake(t), soft: new(softnic.Network), options: softnic.Options{Buffers: true}}
	s := f.newPair(t, ferry.Read|ferry.Write)
	Must(s.mine.WriteAt(Noise(2, rdmaSize), 0))
	request := s.Start(s.remote.All(), s.local.All(), "")
	Check(t, errors.Join(request.Wait(), request.Fallback()))
	s.want(s.theirs, blockSize, 2)
}

func TestNICsMoveGPUMemoryZeroCopy(t *testing.T) {
	for name, dmaBuf := range map[string]int32{"dma-buf": 1, "peer_memory": -1} {
		t.Run(name, func(t *testing.T) {
			f := newFabric(t)
			f.Set(cu.DMABufSupported, dmaBuf)
			s := f.newPair(t, ferry.Read|ferry.Write)
			flushed := f.Calls(flushes)
			Check(t, errors.Join(s.share.Fallback(), s.read()))
			if f.Reads.Load() != rdmaSize || f.Calls(flushes) != flushed {
				t.Fatalf("NICs read %d bytes, with %d flushes", f.Reads.Load(), f.Calls(flushes)-flushed)
			}
			Check(t, s.write())
			if (f.DMABufs.Load() == 0) != (dmaBuf < 0) || (f.PeerMemories.Load() == 0) != (dmaBuf > 0) {
				t.Fatalf("got %d dma-bufs and %d of peer memory", f.DMABufs.Load(), f.PeerMemories.Load())
			}

			read := f.Reads.Load()
			request := s.Start(s.remote.Range(0, 100), s.local.Range(0, 100), "")
			Check(t, errors.Join(request.Wait(), request.Fallback()))
			if f.Reads.Load() != read+2 { // one from the GPU, and one from the ring
				t.Fatalf("%d bytes of a write were read back", f.Reads.Load()-read)
			}
		})
	}
}

func TestFinePiecesOfGPUMemoryArePackedIntoFrames(t *testing.T) {
	s := newFabric(t).newPair(t, ferry.Read|ferry.Write)
	wantFallback(t, s.Start(reversed(s.local), reversed(s.remote), ""), "are packed")
	s.want(s.mine, 0, 1)
	Must(s.mine.WriteAt(Noise(2, rdmaSize), 0))
	wantFallback(t, s.Start(reversed(s.remote), reversed(s.local), "written"), "are packed")
	s.WantNotification("written")
	s.want(s.theirs, blockSize, 2)
}

func TestAReadIsDoneOnlyOnceTheGPUHasBeenFlushed(t *testing.T) {
	f := newFabric(t)
	f.Set(cu.RDMAOrdering, 0)
	s := f.newPair(t, ferry.Read|ferry.Write)
	resume, flushed := f.Pause(), f.Calls(flushes)
	request := s.Start(s.local.All(), s.remote.All(), "read")
	Eventually(t, "a flush", func() bool { return f.Calls(flushes) > flushed })
	WantPending(t, request.Done(), "the read")
	s.WantNoNotification()
	resume()
	Check(t, errors.Join(request.Wait(), request.Fallback()))
	s.WantNotification("read")
	s.want(s.mine, 0, 1)

	f.Fail(flushes, 1, cu.InvalidValue)
	WantError(t, s.Copy(s.local.All(), s.remote.All()), nil, "GPU 0", flushes)

	WantError(t, s.share.Fallback(), nil, "must be flushed")
	WantError(t, s.write(), nil, "only for reading")
}

// Such a GPU gives no keys for writing, so without a pull its writes are staged.
func TestScatteredBlocksArePulledIntoAGPUThatNeedsFlushes(t *testing.T) {
	f := &fabric{Fake: cudatest.UseFake(t), soft: new(softnic.Network)}
	f.Set(cu.RDMAOrdering, 0)
	h := f.harness()
	h.NewRegion = func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
		m := fixture{agent, t, f.For(t)}.tensor(0, content)
		Check(t, m.Expose())
		return m.Region, m.Tensor
	}
	flushed := f.Calls(flushes)
	h.NewPair(t).WantPulls(t)
	if f.Reads.Load() != 2*rdmaSize || f.Calls(flushes) == flushed {
		t.Fatalf("NICs read %d bytes, with %d flushes", f.Reads.Load(), f.Calls(flushes)-flushed)
	}
}

func TestWhatNICsCannotDoFallsBackAndSaysWhy(t *testing.T) {
	for reason, disable := range map[string]func(*fabric){
		"lacks FI_HMEM":              func(f *fabric) { f.hostOnly = true },
		"does not support GPUDirect": func(f *fabric) { f.Set(cu.RDMASupported, 0) },
	} {
		t.Run(reason, func(t *testing.T) {
			f := newFabric(t)
			disable(f)
			s := f.newPair(t, ferry.Read|ferry.Write)
			for _, err := range []error{s.share.Fallback(), s.read(), s.write()} {
				WantError(t, err, nil, reason)
			}
		})
	}
	t.Run("no flush", func(t *testing.T) {
		f := newFabric(t)
		f.Set(cu.RDMAOrdering, -1)
		f.Set(cu.RDMAFlushes, -1)
		s := f.newPair(t, ferry.Read|ferry.Write)
		WantError(t, s.read(), nil, "GPU 0", "nor can be flushed")
		WantError(t, s.share.Fallback(), nil, "GPU 1", "nor can be flushed")
		WantError(t, s.write(), nil, "only for reading")
	})
	t.Run("no reading back", func(t *testing.T) {
		WantError(t, newFabric(t).newPair(t, ferry.Write).write(), nil, "needs Read access")
	})
}

func TestManagedMemoryIsKeptFromNICs(t *testing.T) {
	f := &fabric{Fake: cudatest.UseFake(t), soft: new(softnic.Network)}
	s, own := f.newPair(t, ferry.Read), f.GPU(0).Tensor(make([]byte, rdmaSize))
	f.Manage(own.Start)
	s.mine = Must(cuda.Wrap(uintptr(own.Start), rdmaSize))
	s.local = Must(s.Initiator.Attach(s.mine))
	defer func() { Check(t, s.local.Close()) }()
	WantError(t, s.read(), nil, "is managed")
}

func TestMemoryThatIsClosedBeforeItsRegionIsNotFreedUnderANIC(t *testing.T) {
	s := newFabric(t).newPair(t, ferry.Read)
	Check(t, s.mine.Close())
	WantPending(t, s.mine.Released(), "the memory's release")
	Check(t, s.local.Close())
	Await(t, s.mine.Released(), "the memory's release")
}

func deviceOf(m *cuda.Memory) region.Device { return Must(region.CapabilitiesOf(m)).Device }

func TestMemoryKnowsItsBusID(t *testing.T) {
	cudatest.Use(t)
	for _, gpu := range Must(cuda.Devices()) {
		memory := Must(cuda.Alloc(gpu.Ordinal, 1))
		if id := deviceOf(memory).BusID(); id != gpu.BusID || !regexp.MustCompile(`^[0-9a-f]{4,}(:[0-9a-f]{2}){2}\.[0-7]$`).MatchString(id) {
			t.Errorf("memory of %+v is at %q", gpu, id)
		}
		Check(t, memory.Close())
	}
}

func TestDMABufOverPCIe(t *testing.T) {
	cudatest.Use(t)
	memory := Must(cuda.Alloc(0, rdmaSize))
	exposure := Must(deviceOf(memory).Expose())
	defer func() { Check(t, errors.Join(exposure.Close(), memory.Close())) }()
	if exposure.GPU.DMABuf < 0 {
		t.Skip("the GPU exports no dma-buf")
	}
	fd, err := exposure.GPU.PCIeDMABuf()
	if result := cu.ResultOf(err); os.Getenv("FERRY_TEST_GPU") != "" && (result == cu.NotSupported || result == cu.InvalidValue) {
		t.Skip("the GPU does not map a dma-buf over PCIe on request:", err)
	}
	Check(t, err)
	if fd == exposure.GPU.DMABuf || Must(unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)) != unix.FD_CLOEXEC {
		t.Errorf("descriptor %d is not the caller's alone", fd)
	}
	Check(t, unix.Close(fd))
}
