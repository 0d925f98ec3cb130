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
	written bool // by a run that is going on
	// strays are the shares through which a failed write may still land. Until then want means nothing.
	strays []*loan
}

// A pool is a region, and its cells.
type pool struct {
	buffer
	side   int
	cells  []*cell
	closed bool
}

// A loan is a share, and the other side's region for it.
type loan struct {
	*ferry.Share
	side   int
	access ferry.Access
	cells  []*cell
	remote *ferry.Region
	mortal bool // it may expire at any moment
	ended  bool
	// abandoned are the sources of failed reads, which the owner may still be sending.
	abandoned []*claim
}

// A claim is one side of a run. Its cells are Ferry's until the run ends, or their loan or pool does.
type claim struct {
	list     ferry.List
	cells    []*cell
	loan     *loan // nil if they are local
	isDst    bool
	released bool
	// seen is what the cells of a destination held when they were released.
	seen [][]byte
}

func (c *cell) String() string {
	return fmt.Sprintf("cell %d of a pool on side %d", c.index, c.pool.side)
}

func (c *cell) content() []byte { return c.pool.read(c.index*len(c.want), len(c.want)) }

// settled reports whether nothing can change the cell.
func (c *cell) settled() bool { return !c.written && len(c.strays) == 0 }

// usable reports whether a new run may have the cell. A remote write may follow a stray one.
func (c *cell) usable(isDst, remote bool) bool {
	return !c.written && (!isDst || c.readers == 0) && (len(c.strays) == 0 || (isDst && remote))
}

func (p *program) verify(c *cell) {
	if c.settled() && !bytes.Equal(c.content(), c.want) {
		p.fail("%v does not hold what it should", c)
	}
}

// reuse gives a cell new bytes, if it is the program's to write.
func (p *program) reuse(c *cell) {
	if c.settled() && c.readers == 0 {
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

// release follows the end of the claim's run, loan or pool. If stray, a write may still land.
func (p *program) release(c *claim, stray bool) {
	if c.released {
		return
	}
	c.released = true
	for _, cell := range c.cells {
		switch {
		case !c.isDst:
			p.verify(cell)
			cell.readers--
		case stray:
			cell.written, cell.strays = false, append(cell.strays, c.loan)
		default:
			// Only what no stray can touch is looked at. A write that succeeds has followed them all.
			cell.written = false
			if cell.settled() {
				c.seen = append(c.seen, cell.content())
			} else {
				c.seen = append(c.seen, nil)
			}
		}
		p.reuse(cell)
	}
}

// ended follows the end of access to a loan.
func (p *program) ended(l *loan) {
	l.ended = true
	var cleared []*cell
	for _, c := range l.cells {
		if slices.Contains(c.strays, l) {
			c.strays, cleared = slices.DeleteFunc(c.strays, func(s *loan) bool { return s == l }), append(cleared, c)
		}
	}
	for _, r := range p.running {
		for _, c := range []*claim{r.dst, r.src} {
			if c.loan == l {
				r.mayFail(ferry.ErrRevoked)
				p.release(c, false)
			}
		}
	}
	for _, c := range l.abandoned {
		p.release(c, false)
	}
	for _, c := range cleared {
		p.reuse(c)
	}
}

// wantLanded checks a run that has succeeded or notified, once its destination has been released.
func (p *program) wantLanded(r *run) {
	for i, seen := range r.dst.seen {
		if seen != nil && !bytes.Equal(seen, r.payload[i]) {
			p.fail("run %d is said to be done, but its bytes were not in %v", r.number, r.dst.cells[i])
		}
	}
}
