package shard

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Layout is all that one rank holds. It never changes.
type Layout struct {
	groups   []*group // in packed order
	size     int64
	manifest []byte
}

// A group is tensors that have the same form. Its packed bytes are each tensor's boxes in turn.
type group struct {
	form
	offset  int64
	tensors []held // by name
}

// A form is what a manifest says of a tensor, apart from its name.
type form struct {
	dtype DType
	shape []int64
	boxes []box // sorted, and none is empty
}

// size returns the bytes of all the boxes, or a number over MaxBytes.
func (f *form) size() (size int64) {
	for _, b := range f.boxes {
		size = min(size+b.size(f.dtype.Bits()), MaxBytes+1)
	}
	return size
}

// held is a tensor of a group.
type held struct {
	names  []string // several if they are tied
	places []place  // one for each box
}

type place struct {
	buffer  int
	offset  int64
	strides []int64
}

func (p place) equal(q place) bool {
	return p.buffer == q.buffer && p.offset == q.offset && slices.Equal(p.strides, q.strides)
}

// NewLayout checks a rank's shards, which lie in buffers of the given sizes. Their order matters only among tied names: see [NewPlan].
func NewLayout(shards []Shard, bufferSizes []int64) (*Layout, error) {
	tensors, err := byName(shards, bufferSizes)
	if err != nil {
		return nil, err
	}
	l := &Layout{groups: groupsOf(tensors)}
	for _, g := range l.groups {
		g.offset = l.size
		if g.size() > (MaxBytes-l.size)/int64(len(g.tensors)) {
			return nil, errs.New(errs.ErrLimit, "tensor %q: the shards are larger than 64 PiB in all", g.tensors[0].names[0])
		}
		l.size += g.size() * int64(len(g.tensors))
	}
	l.manifest = encodeManifest(l.groups)
	return l, nil
}

// byName returns the normal shards of each name, in the order that the names first appear.
func byName(shards []Shard, bufferSizes []int64) ([][]Shard, error) {
	var budget nameBudget
	tensors := make([][]Shard, 0, len(shards))
	indexOf := make(map[string]int, len(shards))
	for i, s := range shards {
		if s.Name == "" {
			return nil, errs.New(errs.ErrRange, "shard %d has no name", i)
		}
		s, err := s.normal(bufferSizes)
		if err != nil {
			return nil, tensorError(s.Name, "%w", err)
		}
		n, ok := indexOf[s.Name]
		if !ok {
			if err := budget.spend(s.Name); err != nil {
				return nil, err
			}
			indexOf[s.Name] = len(tensors)
			tensors = append(tensors, []Shard{s})
			continue
		}
		if first := tensors[n][0]; first.DType != s.DType || !slices.Equal(first.Shape, s.Shape) {
			return nil, tensorError(s.Name, "one shard says %s %v, and another %s %v", first.DType, first.Shape, s.DType, s.Shape)
		}
		tensors[n] = append(tensors[n], s)
	}
	return tensors, nil
}

func groupsOf(tensors [][]Shard) []*group {
	type address struct {
		group  *group
		buffer int
		offset int64
	}
	var groups []*group
	var key []byte
	var f form
	byForm := make(map[string]*group)
	byAddress := make(map[address]int, len(tensors))
	for _, shards := range tensors {
		name := shards[0].Name
		f = form{shards[0].DType, shards[0].Shape, f.boxes[:0]}
		shards = slices.DeleteFunc(shards, func(s Shard) bool { return s.box().isEmpty() })
		slices.SortStableFunc(shards, func(a, b Shard) int { return a.box().compare(b.box()) })
		places := make([]place, len(shards))
		for i, s := range shards {
			f.boxes = append(f.boxes, s.box())
			places[i] = place{s.Buffer, s.Offset, slices.Clone(s.Strides)}
		}
		key = f.appendTo(key[:0])
		g := byForm[string(key)]
		if g == nil {
			g = &group{form: form{dtype: f.dtype, shape: slices.Clone(f.shape)}}
			for _, b := range f.boxes {
				g.boxes = append(g.boxes, b.clone())
			}
			byForm[string(key)], groups = g, append(groups, g)
		}
		if len(places) > 0 {
			at := address{g, places[0].buffer, places[0].offset}
			if i, ok := byAddress[at]; ok && slices.EqualFunc(places, g.tensors[i].places, place.equal) {
				g.tensors[i].names = append(g.tensors[i].names, name)
				continue
			}
			byAddress[at] = len(g.tensors)
		}
		g.tensors = append(g.tensors, held{[]string{name}, places})
	}
	for _, g := range groups {
		slices.SortFunc(g.tensors, func(a, b held) int { return strings.Compare(a.names[0], b.names[0]) })
	}
	slices.SortFunc(groups, func(a, b *group) int { return strings.Compare(a.tensors[0].names[0], b.tensors[0].names[0]) })
	return groups
}

// Size returns the number of packed bytes.
func (l *Layout) Size() int64 { return l.size }

// Manifest returns what other ranks need to read from this one, for [NewIndex]. The caller must not change it.
func (l *Layout) Manifest() []byte { return l.manifest }

// Digest returns a hash of the manifest. Layouts with equal digests have the same elements at each packed offset.
func (l *Layout) Digest() [32]byte { return sha256.Sum256(l.manifest) }

// A Span is the packed bytes of one tensor.
type Span struct {
	// Names has more than one if they are tied. The caller must not change it.
	Names        []string
	Offset, Size int64
}

// Spans returns every tensor, in packed order.
func (l *Layout) Spans() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for _, g := range l.groups {
			size := g.size()
			for i, t := range g.tensors {
				if !yield(Span{t.names, g.offset + int64(i)*size, size}) {
					return
				}
			}
		}
	}
}

// Memory returns where n packed bytes from off lie in the buffers, in order.
func (l *Layout) Memory(off, n int64) []Range {
	var ranges []Range
	for s := range l.stretches(off, n) {
		g := l.groups[s.group]
		b, at := g.boxes[s.box], g.tensors[s.tensor].places[s.box]
		ranges = b.patternOf(b, at.strides, g.dtype.Bits()).moved(at.offset).appendRanges(ranges, at.buffer, s.from, s.to)
	}
	return ranges
}

// A stretch is bytes from to to-1 of one box, whose first byte has the given packed offset.
type stretch struct {
	group, tensor, box int
	offset, from, to   int64
}

// stretches cuts a range of packed bytes where one box ends and the next begins. It panics if the layout has no such range.
func (l *Layout) stretches(off, n int64) iter.Seq[stretch] {
	if off < 0 || n < 0 || n > l.size-off {
		panic(fmt.Sprintf("%d bytes at offset %d do not lie in a layout of %d bytes", n, off, l.size))
	}
	return func(yield func(stretch) bool) {
		for off, end := off, off+n; off < end; {
			index := sort.Search(len(l.groups), func(i int) bool { return l.groups[i].offset > off }) - 1
			g := l.groups[index]
			tensor := (off - g.offset) / g.size()
			start := g.offset + tensor*g.size()
			for i, b := range g.boxes {
				next := start + b.size(g.dtype.Bits())
				if to := min(next, end); off < to {
					if !yield(stretch{index, int(tensor), i, start, off - start, to - start}) {
						return
					}
					off = to
				}
				start = next
			}
		}
	}
}

// Packed returns a layout of the same shards, whose one buffer is the packed bytes.
func (l *Layout) Packed() *Layout {
	packed := &Layout{size: l.size, manifest: l.manifest}
	for _, g := range l.groups {
		copied := &group{g.form, g.offset, slices.Clone(g.tensors)}
		offset := g.offset
		for i := range copied.tensors {
			places := make([]place, len(g.boxes))
			for j, b := range g.boxes {
				places[j] = place{0, offset, rowMajor(b.extent)}
				offset += b.size(g.dtype.Bits())
			}
			copied.tensors[i].places = places
		}
		packed.groups = append(packed.groups, copied)
	}
	return packed
}

// CheckWritable refuses a layout in which two elements have the same memory, unless their names are tied. A source may have such.
func (l *Layout) CheckWritable() error {
	type occupant struct {
		name   string
		buffer int
		pattern
	}
	var all []occupant
	for _, g := range l.groups {
		for _, t := range g.tensors {
			for i, at := range t.places {
				p, ok := g.boxes[i].patternOf(g.boxes[i], at.strides, g.dtype.Bits()).moved(at.offset).ascending()
				if !ok {
					return tensorError(t.names[0], "it cannot be written, since strides %v make its rows overlap in memory", at.strides)
				}
				all = append(all, occupant{t.names[0], at.buffer, p})
			}
		}
	}
	slices.SortFunc(all, func(a, b occupant) int {
		return cmp.Or(cmp.Compare(a.buffer, b.buffer), cmp.Compare(a.offset, b.offset))
	})
	for i, a := range all {
		for _, b := range all[i+1:] {
			if b.buffer != a.buffer || b.offset >= a.end() {
				break
			}
			if a.overlaps(b.pattern) {
				return tensorError(a.name, "it cannot be written, since it overlaps a shard of %q in memory", b.name)
			}
		}
	}
	return nil
}
