package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// This file has the steps of a program that start and end copies.

type run struct {
	*ferry.Request
	number, side int
	dst, src     *claim
	payload      [][]byte
	cancel       context.CancelFunc

	notifies, notified bool
	mustFail           bool
	excuses            []error
}

func (r *run) mayFail(kind error) { r.excuses = append(r.excuses, kind) }

// choose returns the places of some cells that a run may have, in a random order.
func (p *program) choose(cells []*cell, isDst, remote bool) []int {
	return slices.DeleteFunc(p.random.Perm(len(cells)), func(i int) bool { return !cells[i].usable(isDst, remote) })
}

func (p *program) newClaim(region *ferry.Region, cells []*cell, picks []int, l *loan, isDst bool) *claim {
	c := &claim{list: region.Blocks(int64(p.cellSize)).Pick(picks), loan: l, isDst: isDst}
	for _, i := range picks {
		c.cells = append(c.cells, cells[i])
	}
	return c
}

// start begins a copy between a pool, and a loan of the other side or now and then the side's other pool.
func (p *program) start() {
	l, outward := p.recentLoan(), p.random.IntN(2) == 0
	r := &run{number: len(p.runs), side: 1 - l.side, notifies: p.random.IntN(2) == 0}
	pools := p.openPools(r.side)
	which := p.random.IntN(len(pools))
	near, farRegion, farCells := pools[which], l.remote, l.cells
	if p.random.IntN(8) == 0 {
		l, farRegion, farCells, r.notifies = nil, pools[1-which].Region, pools[1-which].cells, false
	}
	nearPicks, farPicks := p.choose(near.cells, !outward, false), p.choose(farCells, outward, l != nil)
	count := min(len(nearPicks), len(farPicks), 1+p.random.IntN(poolCells))
	if count == 0 {
		return
	}
	r.src = p.newClaim(near.Region, near.cells, nearPicks[:count], nil, !outward)
	r.dst = p.newClaim(farRegion, farCells, farPicks[:count], l, outward)
	far, needed := r.dst, ferry.Write
	if !outward {
		r.dst, r.src, needed = r.src, r.dst, ferry.Read
	}
	p.log("run %d on side %d: cells %v of pool %d and %v of %p, outward %v", r.number, r.side, nearPicks[:count], slices.Index(p.pools, near), farPicks[:count], l, outward)

	var err error
	r.Request, err = p.sides[r.side].Initiator.Prepare(r.dst.list, r.src.list)
	if l != nil && l.access&needed == 0 {
		WantError(p.t, err, ferry.ErrDenied)
		return
	}
	Check(p.t, err)
	if l != nil && l.ended {
		r.mustFail, far.released = true, true // its cells are not the run's to touch
		r.mayFail(ferry.ErrRevoked)
	}
	p.launch(r)
}

func (p *program) launch(r *run) {
	for _, c := range r.src.cells {
		r.payload = append(r.payload, c.want)
	}
	for _, c := range []*claim{r.dst, r.src} {
		if !c.released {
			c.take()
		}
	}
	var options ferry.CopyOptions
	if r.notifies {
		options.Notify = fmt.Append(nil, r.number)
	}
	ctx, cancel := context.WithCancel(p.sides[0].Ctx)
	r.cancel = cancel
	Check(p.t, r.Start(ctx, options))
	p.runs, p.running = append(p.runs, r), append(p.running, r)
}

func (p *program) wait() {
	if len(p.running) > 0 {
		p.finish(pick(p, p.running))
	}
}

// cancel takes the latest run, which is the likeliest to be under way.
func (p *program) cancel() {
	if len(p.running) == 0 {
		return
	}
	r := p.running[len(p.running)-1]
	p.log("cancel run %d", r.number)
	if p.random.IntN(2) == 0 {
		r.mayFail(context.Canceled)
		r.cancel()
	} else {
		r.mayFail(ferry.ErrClosed)
		Check(p.t, r.Close())
	}
	p.finish(r)
}

func (p *program) finish(r *run) {
	err := r.Wait()
	r.cancel()
	p.log("run %d ends with %v", r.number, err)
	p.readNotes()
	p.running = slices.DeleteFunc(p.running, func(other *run) bool { return other == r })
	if l := cmp.Or(r.dst.loan, r.src.loan); l != nil && l.mortal {
		r.mayFail(ferry.ErrRevoked)
	}
	switch {
	case err != nil && !slices.ContainsFunc(r.excuses, func(kind error) bool { return errors.Is(err, kind) }):
		p.fail("run %d has no reason to fail", r.number)
	case err == nil && r.mustFail:
		p.fail("run %d has used a share that had ended", r.number)
	case err == nil && r.notifies != r.notified:
		p.fail("run %d has succeeded without its notification", r.number)
	case err == nil && !r.dst.released:
		for _, c := range r.dst.cells {
			c.strays = nil
		}
	}
	if l := r.src.loan; err != nil && l != nil {
		l.abandoned = append(l.abandoned, r.src)
	} else {
		p.release(r.src, false)
	}
	p.release(r.dst, err != nil && r.dst.loan != nil)
	if err == nil {
		p.succeeded++
		p.wantLanded(r)
	}
}

func (p *program) readNotes() {
	for _, side := range p.sides {
		for note, err := side.Owner.NextNotification(Cancelled()); err == nil; note, err = side.Owner.NextNotification(Cancelled()) {
			r := p.runs[Must(strconv.Atoi(string(note.Data)))]
			if r.number <= p.latestNote[r.side] || r.mustFail {
				p.fail("the notification of run %d is out of turn, or of a run that cannot have landed", r.number)
			}
			p.latestNote[r.side], r.notified = r.number, true
			if r.dst.released {
				p.wantLanded(r)
				continue
			}
			for i, c := range r.dst.cells {
				if !bytes.Equal(c.content(), r.payload[i]) {
					p.fail("the notification of run %d has overtaken its bytes", r.number)
				}
			}
		}
	}
}
