package nixl

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/gds"
)

// Callers' files are opened this many at a time, in one batch and in the process, to stay within the descriptor limit.
const maxOpenInBatch, maxOpen = 32, 128

// maxPlainCall is the longest piece that the file store would not cut either.
const maxPlainCall = 1 << 20

var openSlots = semaphore.NewWeighted(maxOpen)

// A fileStore is a registered file. Either it was opened by its path, or it is the caller's.
type fileStore struct {
	capabilities store.Capabilities
	size         int64
	own          *file.File
	ownGDS       *gds.File // owns own
	callers      *callersFile
}

func storeOfOwn(f *file.File) *fileStore {
	return (&fileStore{size: f.Size(), own: f, ownGDS: gds.New(f)}).with(f.Capabilities())
}

func (s *fileStore) with(c store.Capabilities) *fileStore {
	c.Self, c.Batcher, c.MultiStore = s, s, s
	s.capabilities = c
	return s
}

func (s *fileStore) Capabilities() store.Capabilities { return s.capabilities }

func (s *fileStore) Size() int64 { return s.size }

func (s *fileStore) ReadAt(p []byte, off int64) (int, error) {
	if err := s.Move(false, []store.Piece{{Batcher: s, Offset: off, Memory: p}}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *fileStore) Close() error {
	if s.own == nil {
		return nil
	}
	return s.ownGDS.Close()
}

// TryMove is that of [region.TryMover].
func (s *fileStore) TryMove(write bool, pieces []store.Piece) bool {
	c := s.callers
	if c == nil {
		return s.own.Capabilities().Batcher.(region.TryMover).TryMove(write, pieces)
	}
	if !c.fileSystem.Allows(write, c.flags) || !openSlots.TryAcquire(1) {
		return false
	}
	defer openSlots.Release(1)
	o := c.ref()
	moved := o.tryOpen(c) && c.fileSystem.Allows(write, o.descriptor.flags)
	for _, p := range pieces {
		moved = moved && c.fileSystem.Move(write, o.descriptor.fd, p.Memory, p.Offset)
	}
	return o.release() == nil && moved
}

// Move reads or writes pieces of any fileStores.
func (*fileStore) Move(write bool, pieces []store.Piece) error {
	if c := pieces[0].Batcher.(*fileStore).callers; c != nil && len(pieces) == 1 && len(pieces[0].Memory) <= maxPlainCall {
		return c.moveOne(write, pieces[0])
	}
	for len(pieces) > 0 {
		needed, n := nextFiles(len(pieces), func(i int) *fileStore { return pieces[i].Batcher.(*fileStore) })
		if err := moveWith(needed, write, slices.Clone(pieces[:n])); err != nil {
			return err
		}
		pieces = pieces[n:]
	}
	return nil
}

// nextFiles returns how many of count pieces go in one batch, and the callers' files that those need.
func nextFiles(count int, storeOf func(i int) *fileStore) (needed []*callersFile, n int) {
	for ; n < count; n++ {
		if c := storeOf(n).callers; c != nil && !slices.Contains(needed, c) {
			if len(needed) == maxOpenInBatch {
				break
			}
			needed = append(needed, c)
		}
	}
	return needed, n
}

// moveOne tries a plain system call, which takes less time than making a store. If that falls short, the store moves the
// piece, and explains any failure.
func (c *callersFile) moveOne(write bool, p store.Piece) (err error) {
	_ = openSlots.Acquire(context.Background(), 1) // only a context can fail it
	defer openSlots.Release(1)
	o := c.ref()
	defer func() { err = errors.Join(err, o.release()) }()
	if err := o.open(c); err != nil {
		return err
	}
	if o.descriptor.flags&directFlag == 0 {
		call := unix.Pread
		if write {
			call = unix.Pwrite
		}
		if n, _ := call(o.descriptor.fd, p.Memory, p.Offset); n == len(p.Memory) {
			return nil
		}
	}
	f, err := o.openStore(c)
	if err != nil {
		return err
	}
	p.Batcher = f.Capabilities().Batcher
	return p.Batcher.Move(write, []store.Piece{p})
}

// withOpen opens callers' files for the length of use.
func withOpen(needed []*callersFile, use func(opened []*openFile) error) (err error) {
	if slots := int64(len(needed)); slots > 0 {
		_ = openSlots.Acquire(context.Background(), slots) // only a context can fail it
		defer openSlots.Release(slots)
	}
	opened := make([]*openFile, 0, len(needed))
	defer func() {
		for _, o := range opened {
			err = errors.Join(err, o.release())
		}
	}()
	for _, c := range needed {
		o := c.ref()
		opened = append(opened, o)
		if _, err := o.openStore(c); err != nil {
			return err
		}
	}
	return use(opened)
}

func moveWith(needed []*callersFile, write bool, pieces []store.Piece) error {
	return withOpen(needed, func(opened []*openFile) error {
		for i, p := range pieces {
			s := p.Batcher.(*fileStore)
			f := s.own
			if f == nil {
				f = opened[slices.Index(needed, s.callers)].store
			}
			pieces[i].Batcher = f.Capabilities().Batcher
		}
		return pieces[0].Batcher.Move(write, pieces)
	})
}
