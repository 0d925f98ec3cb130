package cuda_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/s3"
)

// A kind makes a region with some content, and returns a way to read it without Ferry.
type kind func(s fixture, content []byte) (*ferry.Region, func() []byte)

func onGPU(last bool) kind {
	return func(s fixture, content []byte) (*ferry.Region, func() []byte) {
		device := 0
		if last {
			device = Must(s.driver.Count()) - 1
		}
		m := s.tensor(device, content)
		return m.Region, m.content
	}
}

func inHost(s fixture, content []byte) (*ferry.Region, func() []byte) {
	r := s.host(content)
	return r, r.Bytes
}

func inFile(open func(path string, size int64) ferry.Store) kind {
	return func(s fixture, content []byte) (*ferry.Region, func() []byte) {
		path := filepath.Join(s.t.TempDir(), "store")
		Check(s.t, os.WriteFile(path, content, 0o600))
		return Must(s.Attach(open(path, int64(len(content))))), func() []byte { return Must(os.ReadFile(path)) }
	}
}

var (
	inOurFile   = inFile(func(path string, _ int64) ferry.Store { return Must(file.Open(path, file.Options{Write: true})) })
	inUsersFile = inFile(func(path string, size int64) ferry.Store {
		return conformance.SizedFile{File: Must(os.OpenFile(path, os.O_RDWR, 0)), Extent: size}
	})
)

// mixture returns a list that jumps between regions of some kinds, and a way to read it in its order.
func (s fixture) mixture(seed byte, block, blocks int, kinds ...kind) (ferry.List, func() []byte) {
	var lists []ferry.List
	var readers []func() []byte
	for i, kind := range kinds {
		r, read := kind(s, Noise(seed+byte(i), block*blocks/len(kinds)))
		lists, readers = append(lists, r.Blocks(int64(block))), append(readers, read)
	}
	order := rand.New(rand.NewPCG(uint64(seed), 0)).Perm(blocks)
	return ferry.Concat(lists...).Pick(order), func() []byte {
		var all []byte
		for _, read := range readers {
			all = append(all, read()...)
		}
		return picked(all, block, order)
	}
}

func picked(content []byte, block int, picks []int) []byte {
	chosen := make([]byte, 0, block*len(picks))
	for _, i := range picks {
		chosen = append(chosen, content[i*block:][:block]...)
	}
	return chosen
}

func TestListsMixDevicesAndEveryKindOfRegion(t *testing.T) {
	gpus := []kind{onGPU(false), onGPU(true)}
	withHost := append(slices.Clip(gpus), inHost)
	everything := append(slices.Clip(withHost), inOurFile, inUsersFile)
	for name, c := range map[string]struct {
		dst, src []kind
		path     string
	}{
		"gpus":        {gpus, gpus, "cuda"},
		"with_host":   {withHost, withHost, "cuda"},
		"from_file":   {gpus, []kind{inOurFile}, "file"},
		"to_file":     {[]kind{inOurFile}, gpus, "file"},
		"from_users":  {gpus, []kind{inUsersFile}, "cuda"},
		"host_to_mix": {[]kind{onGPU(false), inOurFile}, []kind{inHost}, "file"},
		"mix_to_host": {[]kind{inHost}, []kind{onGPU(false), inOurFile}, "file"},
		"everything":  {everything, everything, "file"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, cudatest.Use(t))
			dst, got := s.mixture(1, 1001, 30*50, c.dst...)
			src, want := s.mixture(11, 650, 30*77, c.src...)
			request := Must(s.Prepare(dst, src))
			Check(t, errors.Join(request.Start(Context(t), ferry.CopyOptions{}), request.Wait()))
			WantBytes(t, got(), want())
			if stats := request.Stats(); stats.Path != c.path || stats.Bytes != dst.Size() {
				t.Fatalf("got %+v", stats)
			}
		})
	}
}

// On a GPU this is what tries each of the kernel's loops.
func TestEveryAlignmentAndShortSize(t *testing.T) {
	const slot = 2400
	s := newFixture(t, cudatest.Use(t))
	sizes := []int64{1, 3, 15, 16, 17, 31, 130, 511, 528, 2048, 2300}
	size := 16 * 16 * len(sizes) * slot
	content, want := Noise(1, size), make([]byte, size)
	from, to := s.tensor(0, content), s.tensor(0, want)
	var dst, src []ferry.List
	for i := range int64(size / slot) {
		dstOff, srcOff, n := i*slot+i%16, i*slot+i/16%16, sizes[i/256]
		dst, src = append(dst, to.Range(dstOff, n)), append(src, from.Range(srcOff, n))
		copy(want[dstOff:][:n], content[srcOff:])
	}
	Check(t, s.copy(ferry.Concat(dst...), ferry.Concat(src...)))
	WantBytes(t, to.content(), want)
}

func TestScatteredBlocksDoNotCostACallEach(t *testing.T) {
	const block, blocks = 64, 81_920
	for name, c := range map[string]struct {
		dst, src kind
		fails    string
	}{
		"to_device":   {onGPU(false), inHost, ""},
		"to_host":     {inHost, onGPU(false), ""},
		"same_device": {onGPU(false), onGPU(false), ""},
		"peer":        {onGPU(false), onGPU(true), ""},
		"bounced":     {inHost, onGPU(false), "cuMemHostRegister_v2"},
		"relayed":     {onGPU(false), onGPU(true), "cuCtxEnablePeerAccess"},
	} {
		t.Run(name, func(t *testing.T) {
			fake := cudatest.UseFake(t)
			s := newFixture(t, fake.Driver)
			dst, got := s.mixture(1, block, blocks, c.dst)
			src, want := s.mixture(2, block, blocks, c.src)
			if c.fails != "" {
				fake.Fail(c.fails, 1, cu.InvalidValue)
			}
			// How often a stream is polled depends on the time that it takes.
			calls := func() int { return fake.Calls("cu") - fake.Calls("cuStreamQuery") }
			before := calls()
			Check(t, s.copy(dst, src))
			if made := calls() - before; made > blocks/100 {
				t.Errorf("%d blocks took %d calls", blocks, made)
			}
			WantBytes(t, got(), want())
		})
	}
}

// isZeroCopy reports whether the device itself reads memory during a copy of it to a tensor: if so, it finds
// a change that is made after the copy has been queued.
func isZeroCopy(s fixture, fake cudatest.Fake, to tensor, src ferry.List, memory func() []byte) bool {
	resume, before := fake.Pause(), fake.Calls("cuMemcpyAsync")
	defer resume()
	copied := Begin(func() error { return s.copy(to.Range(0, src.Size()), src) })
	Eventually(s.t, "the copy to be queued", func() bool { return fake.Calls("cuMemcpyAsync") > before })
	first := &memory()[0]
	*first++
	resume()
	Check(s.t, Await(s.t, copied, "the copy"))
	return to.Read(0, 1)[0] == *first
}

func TestHostRegionsAreLockedOnceOrElseBounced(t *testing.T) {
	const size = 2 << 20
	fake := cudatest.UseFake(t)
	s := newFixture(t, fake.Driver)
	to := s.tensor(1, make([]byte, size))
	want := func(zeroCopy bool, r *ferry.Region, n int64, locks int) {
		t.Helper()
		before := fake.Calls("cuMemHostRegister")
		got := isZeroCopy(s, fake, to, r.Range(0, n), r.Bytes)
		if made := fake.Calls("cuMemHostRegister") - before; got != zeroCopy || made != locks {
			t.Fatalf("zero-copy is %v, after %d attempts to lock", got, made)
		}
		WantBytes(t, to.Read(1, int(n-1)), r.Bytes()[1:n])
	}

	first := s.host(Noise(1, size))
	want(false, first, 1000, 0)
	want(true, first, size, 1)
	want(true, first, 1000, 0)
	pinned := s.closedFirst(Must(s.Register(fake.GPU(0).Pinned(size + 8)[8:])))
	want(true, pinned, size, 0)
	Check(t, to.memory.Fallback())

	overlapping := Must(s.Register(first.Bytes()[100:]))
	want(false, overlapping, size-100, 0)
	WantError(t, to.memory.Fallback(), nil, "shares pages with another region")

	refused := s.host(Noise(2, size))
	fake.Fail("cuMemHostRegister_v2", 1, cu.OutOfMemory)
	want(false, refused, size, 1)
	want(false, refused, size, 0)
	WantError(t, to.memory.Fallback(), ferry.ErrLimit, "page-locking a host region")

	live := fake.Live()
	Check(t, errors.Join(overlapping.Close(), first.Close()))
	if fake.Live() != live-1 {
		t.Fatal("closing the region did not unlock it")
	}
}

// The address may have other pages by then, and the device would still use the old ones.
func TestALockThatCouldNotBeUndoneIsNotTakenForTheOwners(t *testing.T) {
	const size = 1 << 20
	fake := cudatest.UseFake(t)
	s, memory := newFixture(t, fake.Driver), Noise(1, size)
	to := s.tensor(0, make([]byte, size))
	want := func(zeroCopy bool) *ferry.Region {
		t.Helper()
		r := Must(s.Register(memory))
		if got := isZeroCopy(s, fake, to, r.All(), r.Bytes); got != zeroCopy {
			t.Fatalf("zero-copy is %v", got)
		}
		return r
	}
	fake.Fail("cuMemHostUnregister", 1, cu.Unknown)
	WantError(t, want(true).Close(), nil, "cuMemHostUnregister")
	Check(t, want(false).Close())
	fake.GPU(0).Do(func(c cu.Current) error { return c.Unlock(cu.AddressOf(memory)) })
	Check(t, want(true).Close())
}

func TestMemoryThatTheGPUSeesAtAnotherAddressIsBounced(t *testing.T) {
	const size, canUseHostPointer = 1 << 20, 91
	fake := cudatest.UseFake(t)
	fake.Set(canUseHostPointer, 0)
	s := newFixture(t, fake.Driver)
	for _, from := range []kind{inHost, inUsersFile} {
		to := s.tensor(0, make([]byte, size))
		src, want := from(s, Noise(1, size))
		Check(t, s.copy(to.All(), src.All()))
		WantBytes(t, to.content(), want())
		WantError(t, to.memory.Fallback(), nil, "at another address")
	}
}

// A spy is a user's store that keeps the staging buffer that it is given.
type spy struct{ buffer chan []byte }

func (s spy) ReadAt(p []byte, _ int64) (int, error) {
	s.buffer <- p
	return len(p), nil
}
func (spy) Size() int64  { return 100 << 10 }
func (spy) Close() error { return nil }

func TestStagingBuffersAreLockedOrElseBounced(t *testing.T) {
	for _, locks := range []bool{true, false} {
		t.Run(fmt.Sprint(locks), func(t *testing.T) {
			fake := cudatest.UseFake(t)
			if !locks {
				fake.Fail("cuMemHostRegister_v2", 1, cu.OutOfMemory)
			}
			s, from := newFixture(t, fake.Driver), spy{make(chan []byte, 1)}
			to := s.tensor(0, make([]byte, from.Size()))
			if got := isZeroCopy(s, fake, to, Must(s.Attach(from)).All(), func() []byte { return <-from.buffer }); got != locks {
				t.Fatalf("zero-copy is %v", got)
			}
			if err := to.memory.Fallback(); (err == nil) != locks {
				t.Fatalf("the fallback is %v", err)
			}
		})
	}
}

func TestGPUsCopyDirectlyOrElseThroughTheHost(t *testing.T) {
	const size, unsupported = 1<<20 + 5, 217
	for copies, reaches := range map[int]bool{1: true, 6: false} {
		t.Run(fmt.Sprint(reaches), func(t *testing.T) {
			fake := cudatest.UseFake(t)
			s := newFixture(t, fake.Driver)
			to, from := s.tensor(0, make([]byte, size)), s.tensor(1, Noise(1, size))
			if !reaches {
				fake.Fail("cuCtxEnablePeerAccess", 1, unsupported)
			}
			before := fake.Calls("cuMemcpyAsync")
			Check(t, s.copy(to.All(), from.All()))
			WantBytes(t, to.content(), Noise(1, size))
			if made, err := fake.Calls("cuMemcpyAsync")-before, to.memory.Fallback(); made != copies || (err == nil) != reaches {
				t.Fatalf("it took %d copies, and the fallback is %v", made, err)
			}
		})
	}
}

func TestALockedRegionOutlivesTheMemoryThatItWasCopiedTo(t *testing.T) {
	const size = 1 << 20
	s := newFixture(t, cudatest.Use(t))
	host := s.host(Noise(1, size))
	for round := range 3 {
		m := Must(cuda.Alloc(round%Must(s.driver.Count()), size))
		r, got := Must(s.Attach(m)), make([]byte, size)
		Check(t, errors.Join(s.copy(r.All(), host.All()), ErrOf(m.ReadAt(got, 0)), m.Fallback(), r.Close()))
		WantBytes(t, got, Noise(1, size))
	}
}

func TestBlocksGoToAnObjectAndComeBack(t *testing.T) {
	const block, blocks = 4096, 300
	s, server := newFixture(t, cudatest.Use(t)), s3test.Fake(t, nil)
	bucket := Must(s3.NewBucket(Context(t), server.Bucket, server.Config()))
	t.Cleanup(func() { Check(t, bucket.Close()) })
	object := Must(s.Attach(Must(bucket.Object("prompt", block*blocks))))
	src, want := s.mixture(1, block, blocks, onGPU(false), onGPU(true))
	dst, got := s.mixture(3, block, blocks, onGPU(false), inHost)

	Check(t, s.copy(object.All(), src))
	WantBytes(t, server.Get("prompt"), want())
	request := Must(s.Prepare(dst, object.All()))
	Check(t, errors.Join(request.Start(Context(t), ferry.CopyOptions{}), request.Wait()))
	WantBytes(t, got(), want())
	if request.Stats().Path != "s3" {
		t.Fatalf("got %+v", request.Stats())
	}
}

func TestAStagedTransferHasAChunkOnEachStream(t *testing.T) {
	const size, streams = 4 << 20, 8
	fake := cudatest.UseFake(t)
	s, owner := newFixture(t, fake.Driver), newFixture(t, fake.Driver)
	p, theirs := conformance.Connect(t, s.Agent, owner.Ticket()), owner.host(make([]byte, size))
	remote := Must(p.Peer.Open(p.Ctx, Must(owner.Share(theirs.All(), ferry.ShareOptions{Access: ferry.Write})).Name()))
	mine := s.tensor(0, Noise(1, size))
	resume, before := fake.Pause(), fake.Calls("cuMemcpyAsync")
	write := p.Start(remote.All(), mine.All(), "")
	Eventually(t, "every stream to have a copy", func() bool { return fake.Calls("cuMemcpyAsync") == before+streams })
	resume()
	Check(t, write.Wait())
	WantBytes(t, theirs.Bytes(), Noise(1, size))
}
