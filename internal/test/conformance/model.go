package conformance

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry"
)

// This file is the model that random programs are checked against. Memory is cut into cells, and the
// model knows what each must hold. Whenever a guarantee says that a cell is the program's again, the
// program overwrites it at once, so that a late touch shows.

type cell struct {
	pool  *pool
	index int
	want  []byte

	readers int
	written bool // by a transfer that is going on
	// abandonedWrites are the shares through which a failed write may still arrive. Until then want means nothing.
	abandonedWrites []*modelShare
}

// A pool is a region, and its cells.
type pool struct {
	buffer
	side   int
	cells  []*cell
	closed bool
}

// A modelShare is a share, and the other side's region for it.
type modelShare struct {
	*ferry.Share
	side      int
	access    ferry.Access
	cells     []*cell
	remote    *ferry.Region
	mayExpire bool // it may expire at any moment
	ended     bool
	// abandonedReads are the sources of failed reads, which the owner may still be sending.
	abandonedReads []*claim
}

// A claim is one side of a transfer. Its cells are Ferry's until the transfer ends, or their share or pool does.
type claim struct {
	list     ferry.List
	cells    []*cell
	share    *modelShare // nil if they are local
	isDst    bool
	released bool
	// seen is what the cells of a destination held when they were released.
	seen [][]byte
}

func (c *cell) String() string {
	return fmt.Sprintf("cell %d of a pool on side %d", c.index, c.pool.side)
}

func (c *cell) content() []byte { return c.pool.read(c.index*len(c.want), len(c.want)) }

// stable reports whether nothing can change the cell.
func (c *cell) stable() bool { return !c.written && len(c.abandonedWrites) == 0 }

// usable reports whether a new transfer may have the cell. A remote write may follow an abandoned one.
func (c *cell) usable(isDst, remote bool) bool {
	return !c.written && (!isDst || c.readers == 0) && (len(c.abandonedWrites) == 0 || (isDst && remote))
}

func (p *program) verify(c *cell) {
	if c.stable() && !bytes.Equal(c.content(), c.want) {
		p.fail("%v does not hold what it should", c)
	}
}

// reuse gives a cell new bytes, if it is the program's to write.
func (p *program) reuse(c *cell) {
	if c.stable() && c.readers == 0 {
		c.want = p.noise[p.random.IntN(len(p.noise)-p.cellSize):][:p.cellSize]
		c.pool.write(c.index*p.cellSize, c.want)
	}
}

func (c *claim) take() {
	for _, cell := range c.cells {
		if c.isDst {
			cell.written = true
		} else {
			cell.readers++
		}
	}
}

// release follows the end of the claim's transfer, share or pool. If abandoned, a write may still arrive.
func (p *program) release(c *claim, abandoned bool) {
	if c.released {
		return
	}
	c.released = true
	for _, cell := range c.cells {
		switch {
		case !c.isDst:
			p.verify(cell)
			cell.readers--
		case abandoned:
			cell.written, cell.abandonedWrites = false, append(cell.abandonedWrites, c.share)
		default:
			// Only what no abandoned write can touch is looked at. A write that succeeds has followed them all.
			cell.written = false
			if cell.stable() {
				c.seen = append(c.seen, cell.content())
			} else {
				c.seen = append(c.seen, nil)
			}
		}
		p.reuse(cell)
	}
}

// ended follows the end of access to a share.
func (p *program) ended(l *modelShare) {
	l.ended = true
	var cleared []*cell
	for _, c := range l.cells {
		if slices.Contains(c.abandonedWrites, l) {
			c.abandonedWrites, cleared = slices.DeleteFunc(c.abandonedWrites, func(s *modelShare) bool { return s == l }), append(cleared, c)
		}
	}
	for _, r := range p.active {
		for _, c := range []*claim{r.dst, r.src} {
			if c.share == l {
				r.mayFail(ferry.ErrRevoked)
				p.release(c, false)
			}
		}
	}
	for _, c := range l.abandonedReads {
		p.release(c, false)
	}
	for _, c := range cleared {
		p.reuse(c)
	}
}

// wantCompleted checks a transfer that has succeeded or notified, once its destination has been released.
func (p *program) wantCompleted(r *transfer) {
	for i, seen := range r.dst.seen {
		if seen != nil && !bytes.Equal(seen, r.payload[i]) {
			p.fail("transfer %d is said to be done, but its bytes were not in %v", r.number, r.dst.cells[i])
		}
	}
}
