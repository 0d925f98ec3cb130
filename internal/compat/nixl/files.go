package nixl

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/file"
)

// Callers' files are opened this many at a time, in one batch and in the process, to stay within the descriptor limit.
const maxOpenInBatch, maxOpen = 32, 128

var openSlots = semaphore.NewWeighted(maxOpen)

// A fileStore is a registered file. Either it was opened by its path, or it is the caller's.
type fileStore struct {
	capabilities store.Capabilities
	size         int64
	own          *file.File
	callers      *callersFile
}

func storeOfOwn(f *file.File) *fileStore {
	return (&fileStore{size: f.Size(), own: f}).with(f.Capabilities())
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
	return s.own.Close()
}

// Move reads or writes pieces of any fileStores.
func (*fileStore) Move(write bool, pieces []store.Piece) error {
	for len(pieces) > 0 {
		var needed []*callersFile
		n := 0
		for ; n < len(pieces); n++ {
			if c := pieces[n].Batcher.(*fileStore).callers; c != nil && !slices.Contains(needed, c) {
				if len(needed) == maxOpenInBatch {
					break
				}
				needed = append(needed, c)
			}
		}
		if err := moveWith(needed, write, slices.Clone(pieces[:n])); err != nil {
			return err
		}
		pieces = pieces[n:]
	}
	return nil
}

// moveWith opens the callers' files that the pieces need, for as long as it takes to move them.
func moveWith(needed []*callersFile, write bool, pieces []store.Piece) (err error) {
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
		o, err := c.acquire()
		if err != nil {
			return err
		}
		opened = append(opened, o)
	}
	for i, p := range pieces {
		s := p.Batcher.(*fileStore)
		f := s.own
		if f == nil {
			f = opened[slices.Index(needed, s.callers)].store
		}
		pieces[i].Batcher = f.Capabilities().Batcher
	}
	return pieces[0].Batcher.Move(write, pieces)
}
