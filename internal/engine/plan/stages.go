package plan

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file plans the pipeline, which moves a copy in steps, several at once.

// Width is how many steps move at once, unless a store says otherwise or the plan Grows.
const Width = 4

// Stages is the plan for the pipeline.
type Stages struct {
	Children []Child
	Step     Step
	Limit    StepLimit
	Width    int
	// Grows says that each step keeps a thread busy, so that more than Width may help where there are the cores.
	Grows bool
	// HasObjects says that either list has any. SrcInMemory says that the source is all host memory.
	HasObjects, SrcInMemory bool
	// Single says that the copy is one step between host memory and Batchers.
	Single bool

	firstChild [1]Child // backs Children, so that a copy with no objects allocates once
}

// A Step says how the bytes get from one side to the other.
type Step uint8

// The kinds of step.
const (
	Staged     Step = iota // through a staging buffer
	DirectLoad             // a store fills the destination's memory
	DirectSave             // a store reads the source's memory
)

// A StepLimit bounds one step. That is also how long a Close or a cancellation may have to wait.
type StepLimit struct {
	Bytes   int64
	Extents int
}

var (
	stagedLimit = StepLimit{int64(len(staging.Buffer{})), wire.MaxExtents}
	directLimit = StepLimit{8 << 20, wire.MaxExtents}
	// A disk's queue is best kept full by one thread, in steps so long that it seldom runs dry.
	queuedLimit = StepLimit{32 << 20, 8192}
)

// At returns the size of the step from an offset of two lists.
func (l StepLimit) At(dst, src *list.List, off int64) int64 {
	return dst.Fit(off, src.Fit(off, l.Bytes, l.Extents), l.Extents)
}

// Steps cuts a copy up.
func (l StepLimit) Steps(dst, src *list.List) iter.Seq[list.ByteRange] {
	return func(yield func(list.ByteRange) bool) {
		for step := (list.ByteRange{}); step.Off < src.Size(); step.Off += step.Len {
			step.Len = l.At(dst, src, step.Off)
			if !yield(step) {
				return
			}
		}
	}
}

// A Child is a part of a copy that is carried out by itself. There is one for each object or share of objects in the
// destination, since objects are written only whole, and one for the rest.
type Child struct {
	Kind ChildKind
	Src  *list.List
	// Dst is for a Stream, and Whole for the others.
	Dst   *list.List
	Whole list.Extent
}

// A ChildKind says how a child's destination is written.
type ChildKind uint8

// The kinds of child.
const (
	Stream   ChildKind = iota // step by step
	Upload                    // by replacing a local object
	Delegate                  // by its owner, which reads the source and uploads it
)

// An access says how the bytes of a region are reached. The greatest of its regions' holds for a list.
type access uint8

const (
	inMemory access = iota
	direct          // a store that may be given the other side's memory
	buffered        // a plain store or a peer's share, which see only staging buffers
)

func accessOf(r *region.Region) access {
	switch {
	case r.Kind == region.Host:
		return inMemory
	case r.Batcher != nil || r.Object != nil:
		return direct
	default:
		return buffered
	}
}

func planStages(dst, src *list.List, to, from *Side, maxObjectRanges int) (*Stages, error) {
	s := &Stages{Limit: directLimit, Width: Width, HasObjects: to.Objects || from.Objects, SrcInMemory: from.access == inMemory}
	s.Children = append(s.firstChild[:0], Child{Dst: dst, Src: src})
	if to.Objects {
		var err error
		s.Children, err = split(dst, src, maxObjectRanges)
		if err != nil {
			return nil, fmt.Errorf("dst: %w", err)
		}
	}
	switch {
	case to.access == inMemory && from.access != buffered:
		s.Step = DirectLoad
	case from.access == inMemory && to.access == direct:
		s.Step = DirectSave
	default:
		s.Step, s.Limit = Staged, stagedLimit
	}
	if s.Step != Staged && (to.queued || from.queued) && !s.HasObjects {
		s.Limit, s.Width = queuedLimit, 1
	}
	if object := cmp.Or(to.object, from.object); object != nil {
		_, s.Width = object.Parts(0)
	}
	s.Grows = !s.HasObjects && !to.queued && !from.queued
	s.Single = s.Step != Staged && !s.HasObjects && src.Size() > 0 && s.Limit.At(dst, src, 0) == src.Size()
	return s, nil
}

// CheckWholeObjects is for a list that peers may write, since a write to part of an object does away with the rest.
func CheckWholeObjects(l *list.List, maxObjectRanges int) error {
	children, err := split(l, l, maxObjectRanges)
	for _, c := range children {
		if w := c.Whole; c.Kind != Stream && w.Len < w.Region.Size {
			return errs.New(errs.ErrRange, "a write replaces an object, so all %d bytes of one must be shared, not %d", w.Region.Size, w.Len)
		}
	}
	return err
}

// An objectRange is where an extent of an object starts in the object, and where it lies in its list.
type objectRange struct {
	off int64
	list.ByteRange
}

// split returns the children of a copy, or why dst cannot be written. The pieces of an object may come in any
// order. An object of no bytes is written by any piece of it, and no other object by an empty one.
func split(dst, src *list.List, limit int) ([]Child, error) {
	ranges, rest, err := rangesByObject(dst, limit)
	if err != nil {
		return nil, err
	}
	var children []Child
	for _, r := range dst.Regions() {
		if ranges[r] == nil && (!r.HasObjects() || r.Size > 0 || dst.Len() == 0) {
			continue
		}
		whole, inList, err := join(r, ranges[r])
		if err != nil {
			return nil, err
		}
		child := Child{Kind: Upload, Whole: whole, Src: src.Cut(inList...)}
		if r.Kind == region.Remote {
			child.Kind = Delegate
		}
		children = append(children, child)
	}
	if rest != nil {
		children = append(children, Child{Dst: dst.Cut(rest...), Src: src.Cut(rest...)})
	}
	return children, nil
}

// rangesByObject returns the ranges of each region that has objects, and where the rest of the list lies.
func rangesByObject(l *list.List, limit int) (ranges map[*region.Region][]objectRange, rest []list.ByteRange, err error) {
	ranges = make(map[*region.Region][]objectRange)
	covered := make(map[*region.Region]int64)
	handles := make(map[uint64]*region.Region) // a share that was opened twice is still written once
	for at, count := int64(0), 0; at < l.Size(); {
		e := l.ExtentAt(at, l.Size()-at)
		if e.Region.ShareObjects {
			e.Region = cmp.Or(handles[e.Region.ShareID], e.Region)
			handles[e.Region.ShareID] = e.Region
		}
		switch last := len(rest) - 1; {
		case e.Region.HasObjects():
			covered[e.Region] += e.Len
			if covered[e.Region] > e.Region.Size {
				return nil, nil, notWhole("the pieces overlap")
			}
			count++
			if count > limit {
				return nil, nil, errs.New(errs.ErrLimit, "the objects of one copy may be written in at most %d separate ranges", limit)
			}
			ranges[e.Region] = append(ranges[e.Region], objectRange{e.Off, list.ByteRange{Off: at, Len: e.Len}})
		case last >= 0 && rest[last].Off+rest[last].Len == at:
			rest[last].Len += e.Len
		default:
			rest = append(rest, list.ByteRange{Off: at, Len: e.Len})
		}
		at += e.Len
	}
	return ranges, rest, nil
}

// join puts a region's ranges in order. Where objects start in a peer's share is for that peer to check.
func join(r *region.Region, ranges []objectRange) (whole list.Extent, inList []list.ByteRange, err error) {
	slices.SortFunc(ranges, func(s, t objectRange) int { return cmp.Compare(s.off, t.off) })
	whole.Region = r
	if r.Kind == region.Remote && ranges != nil {
		whole.Off = ranges[0].off
	}
	for _, t := range ranges {
		switch end := whole.Off + whole.Len; {
		case t.off > end:
			return whole, nil, notWhole("the pieces leave a gap from offset %d to %d", end, t.off)
		case t.off < end:
			return whole, nil, notWhole("the pieces overlap at offset %d", t.off)
		}
		whole.Len += t.Len
		inList = append(inList, t.ByteRange)
	}
	return whole, inList, nil
}

func notWhole(format string, args ...any) error {
	return errs.New(errs.ErrRange, "a write replaces an object with one range of bytes from offset 0, but "+format, args...)
}
