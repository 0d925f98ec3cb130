package engine

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
)

// This file is the pipeline's step for copies that a GPU makes by itself.

// lockFrom is the size from which a copy has the GPU page-lock its host regions.
const lockFrom = 1 << 20

func devicesReach(l *list.List) bool {
	return !slices.ContainsFunc(l.Regions(), func(r *region.Region) bool { return r.Kind != region.Host && r.Device == nil })
}

func (r *Request) moveByDevice(l leg, s list.ByteRange) error {
	to, from := views.Get().(*view.View), views.Get().(*view.View)
	defer views.Put(to)
	defer views.Put(from)
	to.Cover(l.dst, s.Off, s.Len)
	from.Cover(l.src, s.Off, s.Len)
	to.Guards = append(to.Guards, from.Guards...)
	if !to.Guards.Acquire() {
		return errRegionClosed
	}
	defer to.Guards.Release()
	if err := staging.DeviceCopy(to.Extents, from.Extents, r.size >= lockFrom); err != nil {
		return to.LocateFault(from.LocateFault(err))
	}
	r.advance(s.Len)
	return nil
}
