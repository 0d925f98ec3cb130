package cuda_test

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const remapped = "has been remapped"

// A remapFixture has NICs, memory from cuMemMap that starts as Noise(1), and host memory in another agent.
type remapFixture struct {
	*conformance.Pair
	t    *testing.T
	nics *fabric
	gpu  expandable
	host *ferry.Region
}

func newSoftFabric(t *testing.T) *fabric {
	return &fabric{Fake: cudatest.UseFake(t), soft: new(softnic.Network)}
}

func newRemapFixture(t *testing.T, nics *fabric, gpuIsShared bool) remapFixture {
	s := remapFixture{t: t, nics: nics}
	s.Pair = conformance.Harness{Config: s.nics.config}.NewPair(t)
	withGPU, withHost := s.Initiator, s.Owner
	if gpuIsShared {
		withGPU, withHost = withHost, withGPU
	}
	s.gpu, s.host = fixture{withGPU, t, s.nics.Driver}.expandable(0, Noise(1, rdmaSize), false), Must(withHost.Alloc(rdmaSize))
	return s
}

func (s remapFixture) open(r *ferry.Region) (*ferry.Share, *ferry.Region) {
	share := Must(s.Owner.Share(r.All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
	return share, Must(s.Peer.Open(s.Ctx, share.Name()))
}

func (s remapFixture) awaitDeregistration() {
	Eventually(s.t, "NICs to give the old memory back", func() bool { return s.nics.Registered.Load() == 0 })
}

// remap does what vLLM does when it sleeps and wakes.
func (e expandable) remap(content []byte) {
	e.segment.Unmap()
	e.segment.Map(granulesFor(e.segment, len(content)))
	Must(e.WriteAt(content, 0))
}

func (s remapFixture) run(request *ferry.Request) (fallback error) {
	s.t.Helper()
	Check(s.t, request.Start(s.Ctx, ferry.CopyOptions{}))
	Check(s.t, request.Wait())
	return request.Fallback()
}

func TestNICsNeverCopyLocalMemoryThatHasBeenRemapped(t *testing.T) {
	s := newRemapFixture(t, newSoftFabric(t), false)
	_, remote := s.open(s.host)
	write, read := Must(s.Initiator.Prepare(remote.All(), s.gpu.All())), Must(s.Initiator.Prepare(s.gpu.All(), remote.All()))
	Check(t, s.run(write))

	s.gpu.remap(Noise(2, rdmaSize))
	WantError(t, s.run(write), nil, remapped)
	WantBytes(t, s.host.Bytes(), Noise(2, rdmaSize))
	copy(s.host.Bytes(), Noise(3, rdmaSize))
	WantError(t, s.run(read), nil, remapped)
	WantBytes(t, s.gpu.content(), Noise(3, rdmaSize))
	s.awaitDeregistration()
	WantError(t, s.run(Must(s.Initiator.Prepare(s.gpu.All(), remote.All()))), nil, remapped)
}

func TestAShareOfRemappedMemoryGoesOnWithoutKeys(t *testing.T) {
	for name, newNICs := range map[string]func(*testing.T) *fabric{"soft": newSoftFabric, "libfabric": newFabric} {
		t.Run(name, func(t *testing.T) { testShareOfRemappedMemory(t, newNICs(t)) })
	}
}

func testShareOfRemappedMemory(t *testing.T, nics *fabric) {
	s := newRemapFixture(t, nics, true)
	share, remote := s.open(s.gpu.Region)
	read, write := Must(s.Initiator.Prepare(s.host.All(), remote.All())), Must(s.Initiator.Prepare(remote.All(), s.host.All()))
	Check(t, s.run(read))

	s.gpu.remap(Noise(2, rdmaSize))
	s.awaitDeregistration()
	WantError(t, share.Fallback(), nil, remapped)
	wantStaged := func(seed byte) {
		t.Helper()
		_ = s.run(read)
		WantBytes(t, s.host.Bytes(), Noise(seed, rdmaSize))
		copy(s.host.Bytes(), Noise(seed+1, rdmaSize))
		_ = s.run(write)
		WantBytes(t, s.gpu.content(), Noise(seed+1, rdmaSize))
	}
	wantStaged(2)
	// The peer has found the keys revoked. A NIC may give them to another share, so it must never try them again.
	posted := s.nics.Reads.Load() + s.nics.Writes.Load()
	for seed := range byte(4) {
		wantStaged(3 + seed)
	}
	if again := s.nics.Reads.Load() + s.nics.Writes.Load() - posted; again != 0 {
		t.Errorf("NICs have been asked to move %d bytes by revoked keys", again)
	}
	WantError(t, s.run(Must(s.Initiator.Prepare(s.host.All(), Must(s.Peer.Open(s.Ctx, share.Name())).All()))), nil, remapped)
}

func TestANewShareOfRemappedMemoryHasNoKeys(t *testing.T) {
	for name, exposed := range map[string]bool{"keyed": false, "exposed": true} {
		t.Run(name, func(t *testing.T) {
			s := newRemapFixture(t, newSoftFabric(t), true)
			if exposed {
				Check(t, s.gpu.Expose())
			}
			earlier, _ := s.open(s.gpu.Region)
			s.gpu.remap(Noise(2, rdmaSize))
			_, remote := s.open(s.gpu.Region)
			WantError(t, s.run(Must(s.Initiator.Prepare(s.host.All(), remote.All()))), nil, remapped)
			WantBytes(t, s.host.Bytes(), Noise(2, rdmaSize))
			s.awaitDeregistration()
			if exposed {
				Await(t, earlier.Done(), "the earlier share to end")
			}
		})
	}
}
