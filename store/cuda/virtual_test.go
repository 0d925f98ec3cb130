package cuda_test

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// An expandable tensor is from cuMemMap. It starts just before the end of an allocation, and not of the first.
type expandable struct {
	tensor
	segment *cudatest.Segment
}

func granulesFor(segment *cudatest.Segment, size int) int { return 3 + size/segment.Granule }

func (s fixture) expandable(device int, content []byte, exportable bool) expandable {
	segment := s.driver.GPU(device).Segment(64, exportable)
	segment.Map(granulesFor(segment, len(content)))
	own := segment.At(2*segment.Granule - 40)
	Must(own.WriteAt(content, 0))
	return expandable{s.wrap(own, len(content)), segment}
}

// expandableSource is on the first GPU, and opts in to being mapped.
func (s fixture) expandableSource(content []byte) expandable {
	m := s.expandable(0, content, true)
	Check(s.t, Must(s.Share(m.All(), ferry.ShareOptions{Access: ferry.Read, Mappable: true})).Fallback())
	return m
}

func (w *helper) segment() *ferry.Region {
	w.do("Expand", 0)
	return Must(w.Peer.Open(w.Ctx, "segment"))
}

func TestMemoryFromManyAllocationsIsReadAndWrittenByMappings(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.Use(t))
	w := newHelper(t, s)
	theirs, mine := w.segment(), s.expandableSource(make([]byte, poolSize))
	wantMapped(t, w.Start(mine.All(), theirs.All(), ""))
	WantBytes(t, mine.content(), Noise(1, poolSize))

	Must(mine.WriteAt(Noise(2, poolSize), 0))
	wantMapped(t, w.Start(reversed(theirs), reversed(mine.Region), "written"))
	w.do("Notified", 2)

	w.do("Reuse", 3)
	WantError(t, w.Copy(mine.All(), theirs.All()), ferry.ErrRevoked)
	w.do("Release", 0)
}

func TestMemoryThatIsRemappedIsNeverReadFromItsOldAllocations(t *testing.T) {
	s := newFixtureWithoutTimeout(t, cudatest.Use(t))
	w := newHelper(t, s)
	theirs, mine := w.segment(), s.expandableSource(make([]byte, poolSize))
	wantMapped(t, w.Start(mine.All(), theirs.All(), ""))
	w.do("Sleep", 0)
	w.do("Wake", 2)
	Check(t, w.Copy(mine.All(), theirs.All()))
	WantBytes(t, mine.content(), Noise(2, poolSize))

	wantMapped(t, w.Start(theirs.All(), mine.All(), ""))
	mine.segment.Unmap()
	mine.segment.Map(granulesFor(mine.segment, poolSize))
	Must(mine.WriteAt(Noise(3, poolSize), 0))
	Check(t, w.Copy(theirs.All(), mine.All()))
	w.do("Want", 3)
}

func TestAnIdleImporterLetsGoOfMemoryThatItsOwnerHasUnmapped(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixtureWithoutTimeout(t, fake.Driver)
	w := newHelper(t, s)
	theirs, mine, freed := w.segment(), s.tensor(0, make([]byte, poolSize)), fake.Calls("cuMemAddressFree")
	wantMapped(t, w.Start(mine.All(), theirs.All(), ""))
	w.do("Sleep", 0)
	Eventually(t, "the mapping to end", func() bool { return fake.Calls("cuMemAddressFree") > freed })
	w.do("Wake", 2)
	// The owner may have yet to hear that it has ended.
	Check(t, w.Copy(mine.All(), theirs.All()))
	WantBytes(t, mine.content(), Noise(2, poolSize))
}

// The fake fails the test if anything is left.
func TestAnImportOfManyAllocationsIsAllOrNothing(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixtureWithoutTimeout(t, fake.Driver)
	w := newHelper(t, s)
	w.do("Expand", 0)
	for function, nth := range map[string]int{"cuMemAddressReserve": 1, "cuMemImportFromShareableHandle": 3, "cuMemMap": 2, "cuMemSetAccess": 1} {
		name := w.do("ShareAgain", 0) // since a share that has failed to map is not tried again at once
		mine := s.tensor(0, make([]byte, poolSize))
		fake.Fail(function, nth, cu.OutOfMemory)
		wantFallback(t, w.Start(mine.All(), Must(w.Peer.Open(w.Ctx, name)).All(), ""), function)
		WantBytes(t, mine.content(), Noise(1, poolSize))
	}
}
