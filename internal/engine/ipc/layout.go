package ipc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/engine/local"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file describes where a share's bytes lie, on its owner's side, and finds them in the mappings, on the peer's.

// Export returns the layout of a local list that is not empty, or why peers cannot map it.
func Export(l *list.List, dir socketdir.Dir) (_ *wire.Layout, kind wire.MappingKind, _ error) {
	layout, indices := new(wire.Layout), make(map[*region.Region]uint16)
	for off := int64(0); off < l.Size(); {
		e := l.ExtentAt(off, l.Size())
		index, known := indices[e.Region]
		if !known {
			mapping, err := exportRegion(e.Region, dir)
			if err != nil {
				return nil, 0, err
			}
			kind = cmp.Or(kind, mapping.Kind)
			if mapping.Kind != kind {
				return nil, 0, errors.New("it has both host and GPU memory")
			}
			index = uint16(len(layout.Mappings))
			indices[e.Region], layout.Mappings = index, append(layout.Mappings, mapping.Token)
		}
		off += e.Len
		layout.Ranges = append(layout.Ranges, wire.MappedRange{End: off, Off: e.Off, Mapping: index})
		if len(layout.Mappings) > wire.MaxMappings || len(layout.Ranges) > wire.MaxMappedRanges {
			return nil, 0, fmt.Errorf("it has over %d regions, or over %d separate ranges", wire.MaxMappings, wire.MaxMappedRanges)
		}
	}
	return layout, kind, nil
}

func exportRegion(r *region.Region, dir socketdir.Dir) (wire.Mapping, error) {
	if r.Exporter == nil {
		return wire.Mapping{}, errors.New("only GPU memory and regions from Alloc can be mapped")
	}
	if !r.Guard.Acquire() {
		return wire.Mapping{}, view.ErrRegionClosed
	}
	defer r.Guard.Release()
	return r.Exporter.Export(dir)
}

// LayoutRegion returns the region from which peers read the encoded layout of a list, which also confirms their copies.
// If the list has remappable memory it is a store, which checks that no importer's mapping is out of date.
func LayoutRegion(l *list.List, encoded []byte, owner any) *region.Region {
	checked := checkedLayout{Reader: bytes.NewReader(encoded)}
	for _, r := range l.Regions() {
		if r.Remappable != nil {
			checked.memories = append(checked.memories, r.Remappable)
		}
	}
	if checked.memories == nil {
		r := region.New(region.Host, checked.Size(), owner)
		r.Memory = encoded
		return r
	}
	r := region.New(region.Stored, checked.Size(), owner)
	r.Store = checked
	return r
}

type checkedLayout struct {
	*bytes.Reader
	memories []region.Remappable
}

func (l checkedLayout) ReadAt(p []byte, off int64) (int, error) {
	var stale error
	for _, m := range l.memories { // all of them, so that every importer that must is asked to unmap
		stale = cmp.Or(m.CheckImports(), stale)
	}
	if stale != nil {
		return 0, stale
	}
	return l.Reader.ReadAt(p, off)
}

func (checkedLayout) Close() error { return nil }

// A mappedShare is a remote region as it lies in this process.
type mappedShare struct {
	ranges   []wire.MappedRange
	mappings []*imported
}

// checkMapped follows a confirmation. An owner confirms once those with an outdated mapping have unmapped, and this
// process may have been one of them.
func (s *mappedShare) checkMapped() error {
	if slices.ContainsFunc(s.mappings, (*imported).Closing) {
		return local.ErrMappingClosed
	}
	return nil
}

// mapShare maps a remote region until holder is dropped, or for as long as its memory lasts if that is nil.
func (ms *Mappings) mapShare(ctx context.Context, remote, holder *region.Region, by region.Importer) (*mappedShare, error) {
	layout, err := ms.peer.Layout(ctx, remote)
	if err != nil {
		return nil, err
	}
	share := &mappedShare{ranges: layout.Ranges}
	for _, token := range layout.Mappings {
		held, err := ms.take(ctx, holder, importKey{token, by})
		if err != nil {
			return nil, errs.New(wire.ErrUnmapped, "%s", err.Error()) // of no other kind
		}
		share.mappings = append(share.mappings, held)
	}
	return share, nil
}

// A mappingTable has each remote region of a copy.
type mappingTable map[*region.Region]*mappedShare

// resolve is a [local.Resolver].
func (t mappingTable) resolve(v *view.View, remote []list.Extent) error {
	v.Reset()
	var share *mappedShare
	var latest *region.Region
	for _, e := range remote {
		if e.Region != latest {
			share, latest = t[e.Region], e.Region
		}
		if err := share.add(v, e.Off, e.Len); err != nil {
			return err
		}
	}
	return nil
}

func (s *mappedShare) add(v *view.View, off, n int64) error {
	i := 0
	if off >= s.ranges[0].End {
		i, _ = slices.BinarySearchFunc(s.ranges, off+1, func(r wire.MappedRange, end int64) int { return cmp.Compare(r.End, end) })
	}
	for ; n > 0; i++ {
		r, start := &s.ranges[i], int64(0)
		if i > 0 {
			start = s.ranges[i-1].End
		}
		e := list.Extent{Region: s.mappings[r.Mapping].bytes, Off: r.Off + off - start, Len: min(n, r.End-off)}
		if e.Off+e.Len > e.Region.Size {
			return wire.Violation("%d bytes at offset %d of a mapping of %d", e.Len, e.Off, e.Region.Size)
		}
		v.Guards.Add(&e.Region.Guard)
		v.Extents, off, n = append(v.Extents, e), off+e.Len, n-e.Len
	}
	return nil
}
