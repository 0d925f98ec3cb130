package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A scratch is where a peer's mapped writes wait to be confirmed, since their source may be in use again by the time
// that it is read. Each peer has its own, so one that is frozen holds up no other.
type scratch struct {
	turns chan struct{} // has a value for each buffer in use

	mu   sync.Mutex
	idle map[region.DeviceImporter][]*imported
}

// borrow calls use with a buffer of wire.MaxMappedPull bytes.
func (s *scratch) borrow(ctx context.Context, by region.DeviceImporter, use func(*region.Region) error) error {
	select {
	case s.turns <- struct{}{}:
		defer func() { <-s.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	buffer := s.take(by)
	if buffer == nil {
		made, err := by.Scratch(wire.MaxMappedWrite)
		if err != nil {
			return errs.New(wire.ErrUnmapped, "%s", err.Error()) // of no other kind
		}
		buffer = newImported(made)
	}
	defer s.put(by, buffer)
	return use(buffer.bytes)
}

func (s *scratch) take(by region.DeviceImporter) (buffer *imported) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if idle := s.idle[by]; len(idle) > 0 {
		buffer, s.idle[by] = idle[0], idle[1:]
	}
	return buffer
}

func (s *scratch) put(by region.DeviceImporter, buffer *imported) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil {
		s.idle = make(map[region.DeviceImporter][]*imported)
	}
	s.idle[by] = append(s.idle[by], buffer)
}

// free follows the end of the peer's last link, and so of its pulls.
func (s *scratch) free() (err error) {
	for _, idle := range s.idle {
		for _, buffer := range idle {
			err = errors.Join(err, buffer.Close())
		}
	}
	s.idle = nil
	return err
}
