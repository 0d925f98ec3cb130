package cuda_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
)

const opens, closes = "cuIpcOpenMemHandle", "cuIpcCloseMemHandle"

func wantMapped(t *testing.T, request *ferry.Request) {
	t.Helper()
	Check(t, errors.Join(request.Wait(), request.Fallback()))
	if request.Stats().Path != "cuda" {
		t.Fatalf("got %+v", request.Stats())
	}
}

func wantFallback(t *testing.T, request *ferry.Request, reason ...string) {
	t.Helper()
	Check(t, request.Wait())
	WantError(t, request.Fallback(), nil, reason...)
	if request.Stats().Path == "cuda" {
		t.Fatalf("got %+v", request.Stats())
	}
}

// source returns memory on the helper's GPU that opts in to being mapped.
func (s fixture) source(content []byte) tensor {
	m := s.tensor(Must(s.driver.Count())-1, content)
	Must(s.Share(m.All(), ferry.ShareOptions{Access: ferry.Read, Mappable: true}))
	return m
}

func TestConformanceOfMappings(t *testing.T) {
	driver := cudatest.Use(t)
	conformance.Run(t, conformance.Harness{
		Config: func() ferry.Config { return ferry.Config{} }, Mappable: true, OnlyTwoAgents: true,
		NewRegion: func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
			m := fixture{agent, t, driver.For(t)}.source(content)
			return m.Region, m.Tensor
		},
	})
}

func TestScatteredBlocksAreReadAndWrittenByMappings(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.Use(t))
	w := newHelper(t, s)
	w.do("ShareBlocks", 0)
	blocks, mine := Must(w.Peer.Open(w.Ctx, "blocks")), s.source(make([]byte, poolSize))
	wantMapped(t, w.Start(reversed(mine.Region), blocks.All(), "read"))
	WantBytes(t, mine.content(), Noise(1, poolSize))
	if got := w.do("Notified", 1); got != "read" {
		t.Fatalf("got %q", got)
	}
	wantMapped(t, w.Start(mine.Range(0, 10), blocks.Range(blockSize-3, 10), ""))
	WantBytes(t, mine.Read(0, 10), append(Noise(1, poolSize)[poolSize-3:], Noise(1, poolSize)[poolSize-2*blockSize:][:7]...))

	Must(mine.WriteAt(Noise(2, poolSize), 0))
	wantMapped(t, w.Start(reversed(blocks), mine.All(), "written"))
	if got := w.do("Notified", 2); got != "written" {
		t.Fatalf("got %q", got)
	}
}

func TestAHandleIsOpenedOnceAndClosedByItsLastUser(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixtureWithoutTimeout(t, fake.Driver)
	w := newHelper(t, s)
	w.do("ShareBlocks", 0)
	opened, closed := fake.Calls(opens), fake.Calls(closes)
	want := func(o, c int) {
		t.Helper()
		if gotO, gotC := fake.Calls(opens)-opened, fake.Calls(closes)-closed; gotO != o || gotC != c {
			t.Fatalf("got %d opens and %d closes, want %d and %d", gotO, gotC, o, c)
		}
	}
	mine := s.tensor(0, make([]byte, poolSize))
	remotes := []*ferry.Region{w.pool(), w.pool(), Must(w.Peer.Open(w.Ctx, "blocks"))}
	for _, remote := range remotes {
		wantMapped(t, w.Start(mine.All(), remote.All(), ""))
	}
	for _, remote := range remotes {
		want(1, 0)
		Check(t, remote.Close())
	}
	want(1, 1)

	pool := w.pool()
	wantMapped(t, w.Start(mine.All(), pool.All(), ""))
	wantMapped(t, w.Start(s.tensor(1, make([]byte, 9)).All(), pool.Range(0, 9), ""))
	want(3, 1)
	Check(t, w.Peer.Close())
	want(3, 3)
}

func TestCopiesBetweenGPUsOutlastThePeerAccessOfAMapping(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixtureWithoutTimeout(t, fake.Driver)
	w := newHelper(t, s)
	pool, to, from := w.pool(), s.tensor(0, make([]byte, 8)), s.tensor(1, Noise(2, 8))
	wantMapped(t, w.Start(to.All(), pool.Range(0, 8), ""))

	resume, before := fake.Pause(), fake.Calls("cuMemcpyAsync")
	copied := Begin(func() error { return s.copy(to.All(), from.All()) })
	Eventually(t, "the copy to be queued", func() bool { return fake.Calls("cuMemcpyAsync") > before })
	unmapped := Begin(pool.Close)
	WantPending(t, unmapped, "the unmapping")
	resume()
	Check(t, errors.Join(Await(t, copied, "the copy"), Await(t, unmapped, "the unmapping")))
	WantBytes(t, to.content(), Noise(2, 8))
	Check(t, errors.Join(s.copy(to.All(), from.All()), to.memory.Fallback()))
}

func TestAMappingOutlivesItsShareButNoReadDoes(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.Use(t))
	w := newHelper(t, s)
	pool, mine := w.pool(), s.source(make([]byte, poolSize))
	wantMapped(t, w.Start(mine.All(), pool.All(), ""))
	w.do("Reuse", 2)
	WantError(t, w.Start(mine.All(), pool.All(), "read").Wait(), ferry.ErrRevoked)
	Must(mine.WriteAt(Noise(3, poolSize), 0))
	WantError(t, w.Start(pool.All(), mine.All(), "written").Wait(), ferry.ErrRevoked)
	w.do("Want", 2)
	w.do("Quiet", 0)

	w.do("Release", 0) // which this process lets happen without calling anything
	WantError(t, w.Copy(mine.All(), pool.All()), ferry.ErrRevoked)
}

func TestAMappedReadOfATensorThatHasMovedIsRevoked(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.Use(t))
	w := newHelper(t, s)
	pool, mine := w.pool(), s.tensor(0, make([]byte, poolSize))
	wantMapped(t, w.Start(mine.All(), pool.All(), ""))
	w.do("Move", 0)
	WantError(t, w.Copy(mine.All(), pool.All()), ferry.ErrRevoked, "other memory")
}

func TestAFrozenOwnerConfirmsNothingAndHoldsNothing(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.Use(t))
	w := newHelper(t, s)
	pool, mine, src := w.pool(), s.source(make([]byte, poolSize)), s.source(Noise(2, poolSize))
	wantMapped(t, w.Start(mine.All(), pool.All(), ""))
	Check(t, w.Freeze())
	ctx, cancel := context.WithCancel(w.Ctx)
	defer cancel()
	read := Begin(func() error { return s.Copy(ctx, mine.All(), pool.All(), ferry.CopyOptions{Notify: []byte("read")}) })
	write := w.Start(pool.All(), src.All(), "written")
	WantPending(t, read, "the read")
	cancel()
	WantError(t, Await(t, read, "the read"), context.Canceled)
	Check(t, Await(t, Begin(write.Close), "the write to close"))
	Must(src.WriteAt(Noise(3, poolSize), 0))

	Check(t, w.Thaw())
	wantMapped(t, w.Start(pool.Range(0, 1), mine.Range(0, 1), "")) // follows the abandoned write
	w.do("Want", 1)
	w.do("Quiet", 0)
}

func TestAWriteThatIsCancelledUnderItsOwnerAppliesNoLaterBytes(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.UseFake(t).Driver)
	w := newHelper(t, s)
	pool, src := w.pool(), s.source(Noise(1, poolSize))
	wantMapped(t, w.Start(pool.All(), src.All(), ""))
	w.do("Stall", 0)
	write := w.Start(pool.All(), src.All(), "written")
	w.do("Stalled", 0)
	Check(t, errors.Join(w.Freeze(), write.Close()))
	Must(src.WriteAt(Noise(2, poolSize), 0))

	Check(t, w.Thaw())
	w.do("Go", 0)
	wantMapped(t, w.Start(pool.Range(0, 1), s.source(Noise(1, poolSize)).Range(0, 1), "")) // follows the abandoned write
	w.do("Want", 1)
	w.do("Quiet", 0)
}

func TestAWriteWhoseSourceClosesDoesNotBlameThePeer(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.UseFake(t).Driver)
	w := newHelper(t, s)
	pool, src := w.pool(), s.source(Noise(1, poolSize))
	wantMapped(t, w.Start(pool.All(), src.All(), ""))
	w.do("Stall", 0)
	write := w.Start(pool.All(), src.All(), "")
	w.do("Stalled", 0)
	Check(t, src.Close())
	w.do("Go", 0)
	WantError(t, write.Wait(), ferry.ErrClosed)
}

func TestAKilledOwnerIsUnmapped(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixtureWithoutTimeout(t, fake.Driver)
	w := newHelper(t, s)
	pool, mine, closed := w.pool(), s.tensor(0, make([]byte, poolSize)), fake.Calls(closes)
	read := w.Start(conformance.Endless(mine.Region), conformance.Endless(pool), "")
	Eventually(t, "the read to begin", func() bool { return read.Stats().Bytes > 0 })
	Check(t, w.Kill())
	WantError(t, read.Wait(), ferry.ErrPeerLost)
	Eventually(t, "the mapping to end", func() bool { return fake.Calls(closes) == closed+1 })
}

// The fake fails the test if memory is freed while another process has it mapped.
func TestMemoryIsFreedOnlyOnceAFrozenImporterHasUnmapped(t *testing.T) {
	for name, end := range map[string]func(*helper) error{"thawed": (*helper).Thaw, "killed": (*helper).Kill} {
		t.Run(name, func(t *testing.T) {
			driver := cudatest.Use(t)
			s := newFixtureWithoutTimeout(t, driver)
			w := newHelper(t, s)
			memory := Must(cuda.Alloc(Must(driver.Count())-1, poolSize))
			Must(memory.WriteAt(Noise(2, poolSize), 0))
			Must(s.Share(Must(s.Attach(memory)).All(), mappable))
			w.do("Read", 2)
			Check(t, w.Freeze())

			Check(t, Await(t, Begin(s.Close), "the agent to close"))
			WantPending(t, memory.Released(), "the memory's release")
			if Must(driver.Find(cu.Address(memory.Pointer()))).Type != cu.DeviceMemory {
				t.Fatal("the memory has been freed")
			}
			Check(t, end(w))
			Await(t, memory.Released(), "the memory's release")
			if Must(driver.Find(cu.Address(memory.Pointer()))).Type == cu.DeviceMemory {
				t.Fatal("the memory has not been freed")
			}
		})
	}
}

func TestCopiesThatCannotBeMappedFallBackAndSayWhy(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixtureWithoutTimeout(t, fake.Driver)
	w := newHelper(t, s)
	pool, mine, host := w.pool(), s.tensor(0, make([]byte, poolSize)), s.host(make([]byte, poolSize))

	wantFallback(t, w.Start(host.All(), pool.All(), ""), "not GPU memory")
	WantBytes(t, host.Bytes(), Noise(1, poolSize))

	fake.Fail(opens+"_v2", 1, cu.OutOfMemory)
	wantFallback(t, w.Start(mine.All(), pool.All(), ""), opens, "out of memory")
	WantBytes(t, mine.content(), Noise(1, poolSize))
	opened := fake.Calls(opens)
	wantFallback(t, w.Start(mine.All(), pool.All(), ""), opens, "out of memory")
	if fake.Calls(opens) != opened {
		t.Error("a mapping that has just failed is tried again")
	}

	Must(mine.WriteAt(Noise(2, poolSize), 0))
	Must(s.Share(mine.All(), ferry.ShareOptions{Access: ferry.Read}))
	wantFallback(t, w.Start(pool.All(), mine.All(), ""), "in no Mappable share")
	w.do("Want", 2)

	w.do("RefuseToOpen", 0)
	wantFallback(t, w.Start(pool.All(), s.source(Noise(3, poolSize)).All(), "written"), "the peer says", opens)
	w.do("Notified", 3)
}

func TestSharesThatCannotBeMappedSayWhy(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixture(t, fake.Driver)
	p := conformance.Connect(t, conformance.NewAgent(t, "initiator", ferry.Config{}), s.Ticket())
	mine := fixture{p.Initiator, t, s.driver}.tensor(0, make([]byte, 100))
	plain := s.tensor(0, Noise(1, 100))
	WantError(t, ErrOf(s.Share(plain.All(), ferry.ShareOptions{Access: ferry.Write, Mappable: true})), ferry.ErrDenied, "Mappable needs Read")

	try := func(r *ferry.Region, reason string) error {
		share := Must(s.Share(r.Range(0, 100), mappable))
		defer func() { Check(t, share.Close()) }()
		wantFallback(t, p.Start(mine.All(), Must(p.Peer.Open(p.Ctx, share.Name())).All(), ""), reason)
		return share.Fallback()
	}
	managed := fake.GPU(0).Tensor(Noise(1, 100))
	fake.Manage(managed.Start)
	fake.Fail("cuIpcGetMemHandle", 1, cu.OutOfMemory)
	for reason, r := range map[string]*ferry.Region{
		"cuIpcGetMemHandle":      plain.Region,
		"under 1048576 bytes":    s.host(make([]byte, 100)),
		"POSIX_FILE_DESCRIPTOR":  s.expandable(0, Noise(1, 100), false).Region,
		"managed or from a pool": s.wrap(managed, 100).Region,
	} {
		WantError(t, try(r, reason), nil, reason)
	}
	Check(t, try(plain.Region, "in this process"))
	WantBytes(t, mine.content(), Noise(1, 100))
}
