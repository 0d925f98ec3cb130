package collective

import (
	"math"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// A layout holds the offset in bytes of each rank's part of a buffer, and then the total.
type layout []int

// set lays the parts out by their counts or, if those are nil, with each bytes apiece.
func (l layout) set(typ reduce.Type, counts []int, each int) error {
	if err := checkElements(typ, each); err != nil {
		return err
	}
	if counts == nil {
		for rank := range l {
			l[rank] = rank * each
		}
		return nil
	}
	if len(counts) != len(l)-1 {
		return errs.New(errs.ErrRange, "%d counts for %d ranks", len(counts), len(l)-1)
	}
	width := typ.Size()
	for rank, count := range counts {
		if count < 0 || count > (math.MaxInt-l[rank])/width {
			return errs.New(errs.ErrRange, "counts[%d] is %d", rank, count)
		}
		l[rank+1] = l[rank] + count*width
	}
	return nil
}

// divide lays out a buffer that holds every rank's part.
func (l layout) divide(name string, b []byte, typ reduce.Type, counts []int) error {
	each := 0
	if counts == nil {
		each = len(b) / (len(l) - 1)
	}
	if err := l.set(typ, counts, each); err != nil {
		return err
	}
	return checkLength(name, b, l.total())
}

func (l layout) total() int                     { return l[len(l)-1] }
func (l layout) size(rank int) int              { return l[rank+1] - l[rank] }
func (l layout) part(b []byte, rank int) []byte { return b[l[rank]:l[rank+1]] }

func (l layout) largest() (size int) {
	for rank := range len(l) - 1 {
		size = max(size, l.size(rank))
	}
	return size
}

// digest is zero for even parts, however they were asked for.
func (l layout) digest() (digest uint64) {
	for rank := range len(l) - 1 {
		if l.size(rank) != l.size(0) {
			digest += hash(rank, 0, l.size(rank))
		}
	}
	return digest
}

// hash mixes well enough that sums of hashes can be compared.
func hash(a, b, c int) (h uint64) {
	for _, word := range [...]int{a, b, c} {
		h += uint64(word) + 0x9e3779b97f4a7c15
		h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
		h = (h ^ h>>27) * 0x94d049bb133111eb
		h ^= h >> 31
	}
	return h
}

// segmentOf returns one of b's segments, which is short or empty at the end of b.
func segmentOf(b []byte, segment, size int) []byte {
	return b[min(segment*size, len(b)):min((segment+1)*size, len(b))]
}

// portionOf returns one of the nearly equal portions of b's elements.
func portionOf(b []byte, typ reduce.Type, portion, portions int) []byte {
	width := typ.Size()
	count := len(b) / width
	return b[count*portion/portions*width : count*(portion+1)/portions*width]
}

func divideUp(a, b int) int { return (a + b - 1) / b }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func startTogether(a, b []byte) bool { return address(a) == address(b) }

func overlap(a, b []byte) bool {
	return max(address(a), address(b)) < min(address(a)+uintptr(len(a)), address(b)+uintptr(len(b)))
}
