package local

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// findHoles returns a file's largest holes, in order. One that it misses is only copied as zeros.
func findHoles(f *os.File, size int64, limit int) (holes []tree.Range) {
	for at := int64(0); at < size; {
		start, err := f.Seek(at, unix.SEEK_HOLE)
		if err != nil || start < at || start >= size {
			break
		}
		end, err := f.Seek(start, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // no data follows
			end = size
		} else if err != nil || end <= start {
			break
		}
		at = min(end, size)
		holes = append(holes, tree.Range{Offset: start, Size: at - start})
		if len(holes) > 2*tree.MaxHoles {
			holes = largest(holes, limit)
		}
	}
	return largest(holes, limit)
}

func largest(holes []tree.Range, n int) []tree.Range {
	if len(holes) > n {
		slices.SortFunc(holes, func(a, b tree.Range) int { return cmp.Compare(b.Size, a.Size) })
		holes = holes[:n]
		slices.SortFunc(holes, func(a, b tree.Range) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return holes
}
