package file

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
)

// This file fits unaligned calls to direct I/O, by way of a bounce buffer.
//
// A read takes whole blocks. A write sends its whole pages directly, and the part of a page at either end
// through the page cache. Reading and rewriting those pages instead would undo a neighbour's write, and
// pad the end of the file. No page is written both ways, which is what keeps the two coherent.

// maxAlignment is the largest page or block that is provided for.
const maxAlignment = 64 << 10

// A direct is a descriptor that bypasses the page cache, and the alignments that it needs.
type direct struct {
	fd                   int
	address, block, page int
}

func (d *direct) unit(write bool) int {
	if write {
		return d.page
	}
	return d.block
}

func (d *direct) takes(write bool, off int64, vector [][]byte, size int) bool {
	unit := d.unit(write)
	for _, piece := range vector {
		if hostmem.Address(piece)%uintptr(d.address) != 0 || len(piece)%d.block != 0 {
			return false
		}
	}
	return off%int64(unit) == 0 && size%unit == 0
}

// A bounce is aligned memory for the calls that are planned.
type bounce struct {
	space  []byte
	used   int
	copier memcopy.Copier
	reads  []bouncedRead
}

type bouncedRead struct {
	call   int
	skip   int // bytes of the first block that were not asked for
	from   []byte
	vector [][]byte
}

// reserve returns aligned memory, or nil if the calls that use the rest must be made first.
func (b *bounce) reserve(size, alignment int) []byte {
	if b.space == nil {
		b.space = make([]byte, 2*maxCall+2*maxAlignment)
	}
	free := b.space[b.used:]
	padding := int(-hostmem.Address(free) % uintptr(alignment))
	if padding+size > len(free) {
		return nil
	}
	b.used += padding + size
	return free[padding:][:size]
}

func (b *batch) planBounced(h *handle, off int64, vector [][]byte, size int) error {
	d, unit := h.direct, h.direct.unit(b.write)
	skip := int(off % int64(unit))
	end := skip + size
	covering := b.reserve((end+unit-1)/unit*unit, d.address)
	if covering == nil {
		if err := b.flush(); err != nil {
			return err
		}
		return b.planBounced(h, off, vector, size)
	}
	start := off - int64(skip)
	if !b.write {
		b.reads = append(b.reads, bouncedRead{len(b.calls), skip, covering, vector})
		b.add(h, d.fd, start, [][]byte{covering}, end)
		return nil
	}

	if err := b.copier.Gather(covering[skip:end], vector, memcopy.Cached); err != nil {
		return err
	}
	first := min((skip+unit-1)/unit*unit, end)
	last := max(end/unit*unit, first)
	for _, part := range [...]struct{ fd, from, to int }{{h.fd, skip, first}, {d.fd, first, last}, {h.fd, last, end}} {
		if part.from < part.to {
			b.add(h, part.fd, start+int64(part.from), [][]byte{covering[part.from:part.to]}, part.to-part.from)
		}
	}
	return nil
}

// deliver copies what was read to its destination, and frees the space.
func (b *batch) deliver() (fault error) {
	for _, r := range b.reads {
		if done := b.calls[r.call].done; done > r.skip {
			fault = cmp.Or(fault, b.copier.Scatter(r.vector, r.from[r.skip:done], memcopy.Cached))
		}
	}
	clear(b.reads)
	b.reads, b.used = b.reads[:0], 0
	return fault
}
