package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the owner's part in a share that peers may map.

// exporting is a share's part in this.
type exporting struct {
	// layout is an encoded wire.Layout. Peers read it past the share's end, and so only while the share is live.
	layout   *list.List
	unmapped error
}

func (s *Share) export() {
	if s.descriptor.Size == 0 {
		return
	}
	layout, kind, err := layOut(s.list)
	if err != nil {
		s.unmapped, s.descriptor.Unmapped = fmt.Errorf("%w: %w", wire.ErrUnmapped, err), err.Error()
		return
	}
	s.layout = s.agent.listOf(layout.Append(nil))
	s.descriptor.Mappable = wire.Mappable{LayoutSize: s.layout.Size(), Owner: mapref.Here(), Kind: kind}
}

func layOut(l *list.List) (_ *wire.Layout, kind wire.MappingKind, _ error) {
	layout, places := new(wire.Layout), make(map[*region.Region]uint16)
	for off := int64(0); off < l.Size(); {
		e := l.ExtentAt(off, l.Size())
		place, known := places[e.Region]
		if !known {
			mapping, err := exportRegion(e.Region)
			if err != nil {
				return nil, 0, err
			}
			kind = cmp.Or(kind, mapping.Kind)
			if mapping.Kind != kind {
				return nil, 0, errors.New("it has both host and GPU memory")
			}
			place = uint16(len(layout.Mappings))
			places[e.Region], layout.Mappings = place, append(layout.Mappings, mapping.Token)
		}
		off += e.Len
		layout.Ranges = append(layout.Ranges, wire.MappedRange{End: off, Off: e.Off, Mapping: place})
		if len(layout.Mappings) > wire.MaxMappings || len(layout.Ranges) > wire.MaxMappedRanges {
			return nil, 0, fmt.Errorf("it has over %d regions, or over %d separate ranges", wire.MaxMappings, wire.MaxMappedRanges)
		}
	}
	return layout, kind, nil
}

func exportRegion(r *region.Region) (wire.Mapping, error) {
	if r.Exporter == nil {
		return wire.Mapping{}, errors.New("only GPU memory and regions from Alloc can be mapped")
	}
	if !r.Guard.Acquire() {
		return wire.Mapping{}, errRegionClosed
	}
	defer r.Guard.Release()
	return r.Exporter.Export()
}

func (s *Share) inLayout(e wire.Extent) bool {
	return s.layout != nil && e.Off >= s.descriptor.Size && e.Off+e.Len <= s.descriptor.Size+s.layout.Size()
}

// offersMappings reports whether each of a list's regions is in a share that has opted in, and is live.
func (a *Agent) offersMappings(l *list.List) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, bytes := range l.Regions() {
		if r := a.regions[bytes]; r == nil || !r.offersMapping() {
			return false
		}
	}
	return true
}

func (r *Region) offer(s *Share) {
	if r.offered == nil {
		r.offered = make(map[*Share]struct{})
	}
	r.offered[s] = struct{}{}
}

func (r *Region) offersMapping() bool {
	for s := range r.offered {
		if !s.guard.Closing() {
			return true
		}
	}
	return false
}
