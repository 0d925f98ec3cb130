package objectstore

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// A digestSet has the checksums of the ranges that one transfer has read of an object, until they cover it.
type digestSet struct {
	mu      sync.Mutex
	ranges  map[int64]Digest // by offset
	covered []Digest         // those that adjoin from offset 0 on
	end     int64            // of covered
}

// add records a range. It returns them all, in order, if this is the one that completes size bytes.
func (t *digestSet) add(off int64, d Digest, size int64) (all []Digest, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier, ok := t.ranges[off]; ok { // an upload reads its source twice
		if earlier.Size == d.Size && !bytes.Equal(earlier.Sum, d.Sum) {
			err = fmt.Errorf("the checksum did not match: two reads of the %d bytes at offset %d differ", d.Size, off)
		}
		return nil, err
	}
	if t.ranges == nil {
		t.ranges = make(map[int64]Digest)
	}
	t.ranges[off] = d
	for next, ok := t.ranges[t.end]; ok; next, ok = t.ranges[t.end] {
		t.covered = append(t.covered, next)
		t.end += next.Size
		if t.end == size {
			return t.covered, nil
		}
	}
	return nil, nil
}

// A gap is a range that a digestSet lacks.
type gap struct{ off, size int64 }

// gaps returns what the set lacks of size bytes, cut at the multiples of partSize.
func (t *digestSet) gaps(size, partSize int64) (gaps []gap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := int64(0)
	for _, next := range append(slices.Sorted(maps.Keys(t.ranges)), size) {
		for at < next {
			end := min(next, at-at%partSize+partSize)
			gaps, at = append(gaps, gap{at, end - at}), end
		}
		if at == next {
			at += t.ranges[next].Size
		}
	}
	return gaps
}
