package gds_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
)

// Files and GPU memory take turns, so that local copies are between the two.
func TestConformance(t *testing.T) {
	if os.Getenv("FERRY_TEST_CUFILE") == "" && !cudatest.Real {
		Lacks(t, "FERRY_TEST_CUFILE", errors.New("run the tests by .ci/cuda"))
	}
	driver, made := cudatest.Use(t), 0
	newFixture(t, driver)
	if !cudatest.Real {
		fake := cudatest.Fake{Driver: driver}
		before := fake.Calls(submit)
		fake.Fail("cuFileEntry", 3, entryFailed)
		fake.Fail("cuFileBatchIOGetStatus", 5, internalError)
		defer func() {
			if fake.Calls(submit) == before && !t.Failed() {
				t.Error("no copy went through cuFile")
			}
		}()
	}
	conformance.Run(t, conformance.Harness{
		Config: func() ferry.Config { return ferry.Config{} },
		NewRegion: func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
			s := fixture{agent, t, driver.For(t)}
			made++
			if made%2 == 0 {
				m := s.tensor(0, content)
				return m.Region, m.Tensor
			}
			f := s.file(content, file.Options{Write: true})
			return f.Region, Closing(t, Must(os.OpenFile(f.path, os.O_RDWR, 0)))
		},
	})
}

func TestScatteredBlocksGoThroughCuFile(t *testing.T) {
	const blocks, size = 600, 600 * page // several batches
	s := newFixture(t, cudatest.Use(t))
	last, order := Must(s.driver.Count())-1, rand.Perm(2*blocks)
	first, second := s.tensor(0, Noise(1, size)), s.tensor(last, Noise(2, size))
	pool := ferry.Concat(first.Blocks(page), second.Blocks(page)).Pick(order)
	var want []byte
	for whole, i := slices.Concat(Noise(1, size), Noise(2, size)), 0; i < len(order); i++ {
		want = append(want, whole[order[i]*page:][:page]...)
	}

	// The files grow.
	a, b := s.file(nil, file.Options{Write: true, Size: size}), s.file(nil, file.Options{Write: true, Size: size, Direct: true})
	files := ferry.Concat(a.All(), b.All())
	wantDirect(t, s.copy(files, pool))
	WantBytes(t, slices.Concat(a.content(), b.content()), want)
	Check(t, errors.Join(a.store.Sync(), b.store.Sync()))

	loaded := s.tensor(0, make([]byte, 2*size))
	request := s.copy(loaded.All(), files) // in pieces longer than one entry
	wantDirect(t, request)
	WantBytes(t, loaded.content(), want)
	if request.Stats().Bytes != 2*size {
		t.Fatalf("got %+v", request.Stats())
	}
}

func TestCopiesShareTheBatches(t *testing.T) {
	const copies, size = 40, 8 * page // more than a GPU has batches
	s := newFixture(t, cudatest.Use(t))
	f, m := s.file(Noise(1, copies*size), file.Options{}), s.tensor(0, make([]byte, copies*size))
	var requests []*ferry.Request
	for i := range int64(copies) {
		requests = append(requests, s.start(m.Range(i*size, size), f.Range(i*size, size)))
	}
	for _, request := range requests {
		Check(t, request.Wait())
		wantDirect(t, request)
	}
	WantBytes(t, m.content(), Noise(1, copies*size))
}

func TestUnalignedBytesAreStaged(t *testing.T) {
	const size = 8 * page
	s := newFixture(t, cudatest.Use(t))
	for _, c := range []struct{ file, gpu, n int64 }{
		{0, 0, 100}, {0, 0, 2*page + 1}, {100, 100, 3 * page}, {page - 1, 2*page - 1, page + 1}, {0, 512, 2 * page}, {512, 0, 2 * page},
	} {
		f, m := s.file(Noise(1, size), file.Options{Write: true}), s.tensor(0, Noise(2, size))
		wantStaged(t, s.copy(m.Range(c.gpu, c.n), f.Range(c.file, c.n)), "not multiples of")
		want := Noise(2, size)
		copy(want[c.gpu:][:c.n], Noise(1, size)[c.file:])
		WantBytes(t, m.content(), want)

		Must(m.WriteAt(Noise(3, size), 0))
		wantStaged(t, s.copy(f.Range(c.file, c.n), m.Range(c.gpu, c.n)), "not multiples of")
		want = Noise(1, size)
		copy(want[c.file:][:c.n], Noise(3, size)[c.gpu:])
		WantBytes(t, f.content(), want)
	}
}

func TestAWriteThatEndsWithinAPageDoesNotPadTheFile(t *testing.T) {
	const size = 2*page + 10
	s := newFixture(t, cudatest.Use(t))
	f := s.file(nil, file.Options{Write: true, Size: size})
	s.copy(f.All(), s.tensor(0, Noise(1, size)).All())
	WantBytes(t, f.content(), Noise(1, size))
}

func TestMemoryThatStartsWithinAPageIsUsedWhereItIsAligned(t *testing.T) {
	s := newFixture(t, cudatest.Use(t))
	m := s.wrap(s.tensor(0, make([]byte, 4*page)).At(512), 3*page)
	wantDirect(t, s.copy(m.Range(page-512, 2*page), s.file(Noise(1, 2*page), file.Options{}).All()))
	WantBytes(t, m.Read(page-512, 2*page), Noise(1, 2*page))
}

func TestOtherRegionsInTheListsAreStaged(t *testing.T) {
	s := newFixture(t, cudatest.Use(t))
	plain := Must(s.Attach(Must(file.Open(TempFile(t, "plain", Noise(2, 2*page)), file.Options{}))))
	m, host := s.tensor(0, make([]byte, 4*page)), Must(s.Alloc(page))
	f := s.file(Noise(1, 3*page), file.Options{})
	wantStaged(t, s.copy(ferry.Concat(host.All(), m.All()), ferry.Concat(f.Range(0, 2*page), plain.All(), f.Range(2*page, page))), "not between GPU memory")
	WantBytes(t, slices.Concat(host.Bytes(), m.content()), slices.Concat(Noise(1, 2*page), Noise(2, 2*page), Noise(1, 3*page)[2*page:]))

	if request := s.copy(host.All(), f.Range(0, page)); request.Fallback() != nil || request.Stats().Path != "file" {
		t.Fatalf("a copy with no GPU gave %+v and %v", request.Stats(), request.Fallback())
	}
}

func TestAFileKeepsItsErrors(t *testing.T) {
	s := newFixture(t, cudatest.Use(t))
	m := s.tensor(0, Noise(2, 4*page))
	for _, length := range []int{0, page, page + 1, 4*page - 1} {
		short := s.file(Noise(1, length), file.Options{Size: 4 * page})
		WantError(t, s.start(m.All(), short.All()).Wait(), ferry.ErrRange, short.path, "it has no bytes from offset")
		WantError(t, ErrOf(s.Prepare(short.All(), m.All())), ferry.ErrDenied)
	}
}

func TestRemappedMemoryGetsItsBytes(t *testing.T) {
	s := newFixture(t, cudatest.Use(t))
	segment := s.driver.GPU(0).Segment(1, false)
	segment.Map(1)
	m, f := s.wrap(segment.Tensor, 2*page), s.file(Noise(1, 2*page), file.Options{})
	for range 2 {
		wantDirect(t, s.copy(m.All(), f.All()))
		WantBytes(t, m.content(), Noise(1, 2*page))
		segment.Unmap()
		segment.Map(1)
	}
	wantFallback(t, f, "buffers on the GPU")
}

func TestEverythingClosesInAnyOrder(t *testing.T) {
	driver := cudatest.Use(t)
	for first := range 5 {
		s := newFixture(t, driver)
		f, m := s.file(Noise(1, page), file.Options{}), s.tensor(0, make([]byte, page))
		request := s.copy(m.All(), f.All())
		closers := []func() error{f.store.Close, m.memory.Close, f.Close, m.Close, s.Close}
		Check(t, closers[first]())
		err := request.Start(Context(t), ferry.CopyOptions{})
		if err == nil {
			err = request.Wait()
		}
		WantError(t, err, ferry.ErrClosed)
		for _, i := range rand.Perm(len(closers)) {
			Check(t, closers[i]())
		}
	}
}
