package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// This file has what cards need for a GPU's memory, beyond what they do for the host's. A card's write may have
// completed and yet be unseen by kernels, since it is still on the bus or since the GPU has yet to be flushed.

var (
	errNeedsFlush    = errors.New("the GPU must be flushed after a card's writes, of which its owner does not hear")
	errNeedsReadBack = errors.New("a card's write to a GPU is known to have landed only by reading it back, which needs Read access")
	errKeysOnlyRead  = errors.New("the share's keys are only for reading, since its GPU must be flushed after a card's writes")
)

// registerDevice never fails, since registering is the probe, and a region that fails it is staged.
func (a *Agent) registerDevice(r *region.Region) (registrations reg.Set) {
	exposure, err := r.Device.Expose()
	if err == nil {
		r.Registration, registrations, err = a.rails.Register(exposure.Memory, nic.LocalWrite)
		if err == nil {
			r.Registration.Exposure = exposure
			return registrations
		}
		err = errors.Join(err, exposure.Close())
	}
	r.Unregistered = fmt.Errorf("cards cannot reach the GPU's memory: %w", err)
	a.config.Logger.Warn("a region will be staged", "bytes", r.Size, "reason", r.Unregistered)
	return nil
}

func deregister(r *region.Region, registrations reg.Set) error {
	err := registrations.Close()
	if r.Registration != nil && r.Registration.Close != nil {
		err = errors.Join(err, r.Registration.Close())
	}
	return err
}

// whyNoWriteKeys returns why a peer's card could not tell that kernels see its writes to the share, or nil.
func (s *Share) whyNoWriteKeys() error {
	for _, r := range s.list.Regions() {
		switch {
		case r.Registration == nil || r.Registration.GPU == nil:
		case r.Registration.Flush != nil || r.Registration.Unseen != nil:
			return cmp.Or(r.Registration.Unseen, errNeedsFlush)
		case !s.descriptor.Readable:
			return errNeedsReadBack
		}
	}
	return nil
}

// appendFlushes adds a region for each GPU that must be flushed once a card has filled the extents.
func appendFlushes(flushes []*region.Registration, extents []list.Extent) []*region.Registration {
	var flushed uint64 // by ordinal. One beyond the word is flushed for each of its extents
	for _, e := range extents {
		if p := e.Region.Registration; p.Flush != nil && flushed&(1<<p.GPU.Ordinal) == 0 {
			flushes, flushed = append(flushes, p), flushed|1<<p.GPU.Ordinal
		}
	}
	return flushes
}

// flushLater passes a chunk that the card has read, with its hold and its guards, to a worker.
func (l *lane) flushLater(id uint8) {
	c := l.ops[id]
	l.ops[id] = postedOp{}
	l.posted &^= 1 << id
	l.stuck &^= 1 << id
	l.link.workers.Go(func() {
		var err error
		for _, p := range c.flushes {
			err = cmp.Or(err, p.Flush())
		}
		c.guards.Release()
		l.peer.completeSlot(l, id, err)
		c.request.unref(nil)
		l.wake()
	})
}
