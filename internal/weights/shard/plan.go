package shard

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// maxParts bounds the parts of a box that remain to be found, since boxes that overlap can cut each other very fine.
const maxParts = 1 << 16

// A Plan says which bytes of which sources fill a layout. It is safe for concurrent use.
type Plan struct {
	dst     *Layout
	spread  uint64
	tensors [][]planned // by group and tensor, as in dst
	isUsed  []bool      // by source
	scratch sync.Pool   // of *[]Read, by source
}

// planned is a tensor of the destination.
type planned struct {
	entries []entry
	// parts has the parts of each box. Tensors share it if they have the same form and strides, and the same sources.
	parts [][]part
}

// A part is what a box of the destination takes from one box of a source. Each pattern counts from the start of its box.
type part struct {
	size                int64
	packed, memory, src pattern
	replicas            []replica
}

// A replica says where a source has a box: at offset + step * the tensor's number in its set.
type replica struct {
	source, entry int
	offset, step  int64
}

// NewPlan checks that dst can be written, and that the sources have all of it with the same dtypes and shapes. They may have more.
// Tied names are read from the first of them that the sources have: see [Index.CheckTies].
//
// Where several sources hold the same box, a plan reads from all. Plans whose spreads are consecutive take the same bytes from different ones.
func NewPlan(dst *Layout, sources *Index, spread int) (*Plan, error) {
	if err := dst.CheckWritable(); err != nil {
		return nil, err
	}
	p := &Plan{dst: dst, spread: uint64(spread), isUsed: make([]bool, len(sources.sizes))}
	p.scratch.New = func() any { return new(make([]Read, len(p.isUsed))) }
	for _, g := range dst.groups {
		tensors, err := p.planGroup(g, sources)
		if err != nil {
			return nil, err
		}
		p.tensors = append(p.tensors, tensors)
	}
	return p, nil
}

func (p *Plan) planGroup(g *group, sources *Index) ([]planned, error) {
	tensors := make([]planned, len(g.tensors))
	known := make(map[string][][]part)
	var key []byte
	for i, t := range g.tensors {
		name, entries, err := sources.find(t.names, &g.form)
		if err != nil {
			return nil, err
		}
		key = key[:0]
		for _, at := range t.places {
			key = appendNumbers(key, at.strides)
		}
		for _, e := range entries {
			key = binary.AppendUvarint(key, uint64(e.set.id))
		}
		parts, ok := known[string(key)]
		if !ok {
			offers := offersOf(entries)
			for j, b := range g.boxes {
				found, err := p.cover(name, b, t.places[j].strides, g.dtype.Bits(), offers)
				if err != nil {
					return nil, err
				}
				parts = append(parts, found)
			}
			known[string(key)] = parts
		}
		tensors[i] = planned{entries, parts}
	}
	return tensors, nil
}

// find returns the first of some tied names that the index has.
func (x *Index) find(names []string, want *form) (string, []entry, error) {
	for _, name := range names {
		entries := x.entries[name]
		if entries == nil {
			continue
		}
		switch g := entries[0].set.groups[0]; {
		case g.dtype != want.dtype:
			return "", nil, tensorError(name, "its dtype is %s here, and %s as published", want.dtype, g.dtype)
		case !slices.Equal(g.shape, want.shape):
			return "", nil, tensorError(name, "its whole shape is %v here, and %v as published", want.shape, g.shape)
		}
		return name, entries, nil
	}
	return "", nil, x.missing(names[0])
}

// An offer is a box, and every source that has it.
type offer struct {
	box
	replicas []replica
}

func offersOf(entries []entry) []offer {
	var offers []offer
	var key []byte
	indexOf := make(map[string]int)
	for i, e := range entries {
		for _, g := range e.set.groups {
			r := replica{g.source, i, g.offset, g.size()}
			for _, b := range g.boxes {
				key = b.appendTo(key[:0])
				n, ok := indexOf[string(key)]
				if !ok {
					n = len(offers)
					indexOf[string(key)], offers = n, append(offers, offer{box: b})
				}
				offers[n].replicas = append(offers[n].replicas, r)
				r.offset += b.size(g.dtype.Bits())
			}
		}
	}
	return offers
}

// cover cuts a box into parts that each lie in one offer.
func (p *Plan) cover(name string, whole box, strides []int64, bits int, offers []offer) ([]part, error) {
	var parts []part
	var next []box
	wanted := []box{whole}
	for _, o := range offers {
		for _, b := range wanted {
			if !b.meets(o.box) {
				next = append(next, b)
				continue
			}
			b, next = b.cut(o.box, next)
			parts = append(parts, part{
				size:     b.size(bits),
				packed:   whole.patternOf(b, rowMajor(whole.extent), bits),
				memory:   whole.patternOf(b, strides, bits),
				src:      o.patternOf(b, rowMajor(o.extent), bits),
				replicas: o.replicas,
			})
			for _, r := range o.replicas {
				p.isUsed[r.source] = true
			}
		}
		wanted, next = next, wanted[:0]
		if len(wanted)+len(parts) > maxParts {
			return nil, errs.New(errs.ErrLimit, "tensor %q: the sources cut a shard of it into more than %d parts", name, maxParts)
		}
	}
	if len(wanted) > 0 {
		return nil, tensorError(name, "no source holds %v of it", wanted[0])
	}
	return parts, nil
}

// Sources returns the sources that reads may name, in order.
func (p *Plan) Sources() []int {
	var sources []int
	for source, isUsed := range p.isUsed {
		if isUsed {
			sources = append(sources, source)
		}
	}
	return sources
}

// A Read is one copy. Its two sides have the same number of bytes, but not of pieces.
type Read struct {
	Source int
	// Src is in the source's packed bytes, and Dst in the destination's buffers.
	Src, Dst []Range
}

// Reads returns what fills n of the destination's packed bytes from off, with at most one read for each source.
// The same arguments always give the same reads.
func (p *Plan) Reads(off, n int64) []Read {
	bySource := p.scratch.Get().(*[]Read)
	for s := range p.dst.stretches(off, n) {
		t, at := p.tensors[s.group][s.tensor], p.dst.groups[s.group].tensors[s.tensor].places[s.box]
		// Offsets are regular, so a hash keeps them from always choosing the same replica.
		choice := uint64(s.offset+s.from)*0x9e3779b97f4a7c15>>40 + p.spread
		for i := range t.parts[s.box] {
			part := &t.parts[s.box][i]
			from, to := part.bytesIn(s)
			if from == to {
				continue
			}
			r := &part.replicas[0]
			if len(part.replicas) > 1 {
				r = &part.replicas[choice%uint64(len(part.replicas))]
			}
			read := &(*bySource)[r.source]
			read.Src = part.src.moved(r.offset+r.step*t.entries[r.entry].tensor).appendRanges(read.Src, 0, from, to)
			read.Dst = part.memory.moved(at.offset).appendRanges(read.Dst, at.buffer, from, to)
		}
	}
	reads := takeReads(*bySource)
	p.scratch.Put(bySource)
	return reads
}

// bytesIn returns which of the part's bytes lie in a stretch of its box.
func (p *part) bytesIn(s stretch) (from, to int64) {
	if s.to >= p.packed.end() {
		return p.packed.bytesBefore(s.from), p.size
	}
	return p.packed.bytesBefore(s.from), p.packed.bytesBefore(s.to)
}

// takeReads moves the reads that are not empty into two allocations.
func takeReads(bySource []Read) []Read {
	count, size := 0, 0
	for _, r := range bySource {
		count += min(len(r.Src), 1)
		size += len(r.Src) + len(r.Dst)
	}
	reads, room := make([]Read, 0, count), make([]Range, size)
	take := func(ranges *[]Range) []Range {
		n := copy(room, *ranges)
		taken := room[:n:n]
		room, *ranges = room[n:], (*ranges)[:0]
		return taken
	}
	for source := range bySource {
		if r := &bySource[source]; len(r.Src) > 0 {
			reads = append(reads, Read{source, take(&r.Src), take(&r.Dst)})
		}
	}
	return reads
}
