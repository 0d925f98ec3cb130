package conformance

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A Backing reaches the bytes of a region without Ferry, even after the region has been closed.
type Backing interface {
	io.ReaderAt
	io.WriterAt
}

// A RegionFactory returns a region of the kind under test, which holds content. It may keep content.
type RegionFactory func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, Backing)

// InFiles returns the RegionFactory of a store that opens files.
func InFiles(open func(path string) ferry.Store) RegionFactory {
	return func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, Backing) {
		backing := Closing(t, Must(os.CreateTemp(t.TempDir(), "store")))
		Must(backing.Write(content))
		return Must(agent.Attach(open(backing.Name()))), backing
	}
}

// Exposed is the RegionFactory of memory that is exposed. That is off the Go heap, since a fake NIC may read it after
// its share has closed, which the race detector would report.
func Exposed(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, Backing) {
	memory := Must(hostmem.Alloc(len(content)))
	copy(memory, content)
	region := Must(agent.Register(memory))
	t.Cleanup(func() { Check(t, errors.Join(region.Close(), hostmem.Free(memory))) })
	Check(t, region.Expose())
	return region, PlainMemory(memory)
}

// OfExposedRegions returns the harness for copies that are pulled, which a frozen owner does not confirm.
func (h Harness) OfExposedRegions() Harness {
	h.NewRegion, h.Scattered, h.OneSided = Exposed, true, false
	return h
}

// A SizedFile is a plain store.
type SizedFile struct {
	*os.File
	Extent int64
}

// Size returns the extent.
func (f SizedFile) Size() int64 { return f.Extent }

// PlainMemory is a Backing. It has no lock, so that the race detector sees a touch that comes too late.
type PlainMemory []byte

// ReadAt never fails.
func (m PlainMemory) ReadAt(p []byte, off int64) (int, error) { return copy(p, m[off:]), nil }

// WriteAt never fails.
func (m PlainMemory) WriteAt(p []byte, off int64) (int, error) { return copy(m[off:], p), nil }

// A buffer is a region of the kind under test.
type buffer struct {
	*ferry.Region
	backing Backing
}

func (h Harness) newBuffer(t testing.TB, agent *ferry.Agent, content []byte) buffer {
	content = Clone(content)
	if h.NewRegion == nil {
		return buffer{Must(agent.Register(content)), PlainMemory(content)}
	}
	region, backing := h.NewRegion(t, agent, content)
	return buffer{region, backing}
}

func (p *Pair) theirs(content []byte) buffer { return p.harness.newBuffer(p.t, p.Owner, content) }
func (p *Pair) mine(content []byte) buffer   { return p.harness.newBuffer(p.t, p.Initiator, content) }

// shared returns a new buffer of the owner's, and the initiator's region for it.
func (p *Pair) shared(content []byte) (buffer, *ferry.Region) {
	theirs := p.theirs(content)
	_, remote := p.Share(theirs.All())
	return theirs, remote
}

// freedOnClose returns a region whose memory or store is gone once it is closed, so that a late touch fails.
func (p *Pair) freedOnClose(agent *ferry.Agent, size int) *ferry.Region {
	if p.harness.NewRegion == nil {
		return Must(agent.Alloc(int64(size)))
	}
	return p.harness.newBuffer(p.t, agent, make([]byte, size)).Region
}

func (b buffer) content() []byte { return b.read(0, int(b.Size())) }

func (b buffer) read(off, n int) []byte {
	content := make([]byte, n)
	Must(b.backing.ReadAt(content, int64(off)))
	return content
}

func (b buffer) write(off int, content []byte) { Must(b.backing.WriteAt(content, int64(off))) }

// scatter shuffles the buffer's blocks, and returns the list that has their bytes in the old order.
func (b buffer) scatter(blockSize int) ferry.List {
	content := b.content()
	places := rand.Perm(len(content) / blockSize)
	for i, place := range places {
		b.write(place*blockSize, content[i*blockSize:][:blockSize])
	}
	return b.Blocks(int64(blockSize)).Pick(places)
}

// poison overwrites the buffer as its next user would, and returns a check that nothing has changed since.
func (b buffer) poison(t testing.TB) (wantIntact func()) {
	poison := Filled(0xdd, int(b.Size()))
	b.write(0, poison)
	return func() {
		t.Helper()
		WantBytes(t, b.content(), poison)
	}
}

// Endless returns the region again and again, for a copy that lasts until it is stopped.
func Endless(r *ferry.Region) ferry.List { return r.Strided(0, r.Size(), 0, 1<<24) }
