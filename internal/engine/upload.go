package engine

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/store"
)

// This file turns a copy to objects, which are written only whole, into one upload for each.

// A leg is a part of a copy that is carried out by itself. It fills either one gapless stretch of an
// object or of a peer's share of objects, or else dst.
type leg struct {
	whole    list.Extent
	dst, src *list.List
}

// A tile is an extent of a list, and where it lies in the list.
type tile struct {
	off int64
	list.ByteRange
}

// split returns the legs of a copy, or why dst cannot be written. The pieces of an object may come in any
// order. An object of no bytes is written by any piece of it, and no other object by an empty one.
func (a *Agent) split(dst, src *list.List) ([]leg, error) {
	tiles, rest, err := sortOut(dst, a.config.Limits.ObjectRanges)
	if err != nil {
		return nil, err
	}
	var legs []leg
	for _, r := range dst.Regions() {
		if tiles[r] == nil && (!r.HasObjects() || r.Size > 0 || dst.Len() == 0) {
			continue
		}
		whole, spans, err := join(r, tiles[r])
		if err != nil {
			return nil, err
		}
		legs = append(legs, leg{whole: whole, src: src.Cut(spans...)})
	}
	if rest != nil {
		legs = append(legs, leg{dst: dst.Cut(rest...), src: src.Cut(rest...)})
	}
	return legs, nil
}

// sortOut returns the tiles of each region that has objects, and where the rest of the list lies.
func sortOut(l *list.List, limit int) (tiles map[*region.Region][]tile, rest []list.ByteRange, err error) {
	tiles = make(map[*region.Region][]tile)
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
				return nil, nil, errs.New(errs.ErrLimit, "the objects of one copy may be written in at most %d separate stretches", limit)
			}
			tiles[e.Region] = append(tiles[e.Region], tile{e.Off, list.ByteRange{Off: at, Len: e.Len}})
		case last >= 0 && rest[last].Off+rest[last].Len == at:
			rest[last].Len += e.Len
		default:
			rest = append(rest, list.ByteRange{Off: at, Len: e.Len})
		}
		at += e.Len
	}
	return tiles, rest, nil
}

// join puts a region's tiles in order. Where objects start in a peer's share is for that peer to check.
func join(r *region.Region, tiles []tile) (whole list.Extent, spans []list.ByteRange, err error) {
	slices.SortFunc(tiles, func(s, t tile) int { return cmp.Compare(s.off, t.off) })
	whole.Region = r
	if r.Kind == region.Remote && tiles != nil {
		whole.Off = tiles[0].off
	}
	for _, t := range tiles {
		switch end := whole.Off + whole.Len; {
		case t.off > end:
			return whole, nil, notWhole("the pieces leave a gap from offset %d to %d", end, t.off)
		case t.off < end:
			return whole, nil, notWhole("the pieces overlap at offset %d", t.off)
		}
		whole.Len += t.Len
		spans = append(spans, t.ByteRange)
	}
	return whole, spans, nil
}

func notWhole(format string, args ...any) error {
	return errs.New(errs.ErrRange, "a write replaces an object with one run of bytes from offset 0, but "+format, args...)
}

func (r *Request) upload(ctx context.Context, l leg, width int) error {
	target := l.whole.Region
	if !target.Guard.Acquire() {
		return errRegionClosed
	}
	defer target.Guard.Release()
	open := func(ctx context.Context, off, n int64) io.ReadCloser {
		from := r.newSource(ctx, l.src, list.ByteRange{Off: off, Len: n})
		if r.pipe.srcIs == inMemory {
			return part{from, from}
		}
		// HTTP asks for a few pages at a time, each of which would be a call to a store or a peer.
		return part{bufio.NewReaderSize(from, int(min(n, int64(len(staging.Buffer{}))))), from}
	}
	return target.Object.Replace(ctx, store.Content{
		Size: l.whole.Len, Concurrency: width, Open: open, Sent: r.advance, Warn: r.warn,
		MustWait: r.inner, // the only uploads within another copy are pulls
	})
}

func (r *Request) warn(leftBehind error) {
	r.agent.config.Logger.Warn("an upload has not been cleaned up", "cause", leftBehind)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leftBehind = cmp.Or(r.leftBehind, leftBehind)
}

type part struct {
	io.Reader
	source *source
}

func (p part) Close() error {
	p.source.close()
	return nil
}
