package engine

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/engine/ipc"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the owner's part in a share that peers may map.

// mappingExport is a share's state for that.
type mappingExport struct {
	// layout is an encoded wire.Layout. Peers read it past the share's end, and so only while the share is live.
	layout   *list.List
	unmapped error
}

func (s *Share) export() {
	if s.descriptor.Size == 0 {
		return
	}
	layout, kind, err := ipc.Export(s.list)
	if err != nil {
		s.unmapped, s.descriptor.Unmapped = fmt.Errorf("%w: %w", wire.ErrUnmapped, err), err.Error()
		return
	}
	s.layout = s.agent.listOf(layout.Append(nil))
	s.descriptor.Mappable = wire.Mappable{LayoutSize: s.layout.Size(), Owner: mapref.Here(), Kind: kind}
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
