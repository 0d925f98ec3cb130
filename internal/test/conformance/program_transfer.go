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

type transfer struct {
	*ferry.Request
	number, side int
	dst, src     *claim
	payload      [][]byte
	cancel       context.CancelFunc

	notifies, notified bool
	mustFail           bool
	allowedErrors      []error
}

func (r *transfer) mayFail(kind error) { r.allowedErrors = append(r.allowedErrors, kind) }

// choose returns the indexes of some cells that a transfer may have, in a random order.
func (p *program) choose(cells []*cell, isDst, remote bool) []int {
	return slices.DeleteFunc(p.random.Perm(len(cells)), func(i int) bool { return !cells[i].usable(isDst, remote) })
}

func (p *program) newClaim(region *ferry.Region, cells []*cell, picks []int, l *modelShare, isDst bool) *claim {
	c := &claim{list: region.Blocks(int64(p.cellSize)).Pick(picks), share: l, isDst: isDst}
	for _, i := range picks {
		c.cells = append(c.cells, cells[i])
	}
	return c
}

// start begins a copy between a pool, and a share of the other side or now and then the side's other pool.
func (p *program) start() {
	l, outward := p.recentShare(), p.random.IntN(2) == 0
	r := &transfer{number: len(p.transfers), side: 1 - l.side, notifies: p.random.IntN(2) == 0}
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
	p.log("transfer %d on side %d: cells %v of pool %d and %v of %p, outward %v", r.number, r.side, nearPicks[:count], slices.Index(p.pools, near), farPicks[:count], l, outward)

	var err error
	r.Request, err = p.sides[r.side].Initiator.Prepare(r.dst.list, r.src.list)
	if l != nil && l.access&needed == 0 {
		WantError(p.t, err, ferry.ErrDenied)
		return
	}
	Check(p.t, err)
	if l != nil && l.ended {
		r.mustFail, far.released = true, true // its cells are not the transfer's to touch
		r.mayFail(ferry.ErrRevoked)
	}
	p.launch(r)
}

func (p *program) launch(r *transfer) {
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
	p.transfers, p.active = append(p.transfers, r), append(p.active, r)
}

func (p *program) wait() {
	if len(p.active) > 0 {
		p.finish(pick(p, p.active))
	}
}

// cancel takes the latest transfer, which is the likeliest to be under way.
func (p *program) cancel() {
	if len(p.active) == 0 {
		return
	}
	r := p.active[len(p.active)-1]
	p.log("cancel transfer %d", r.number)
	if p.random.IntN(2) == 0 {
		r.mayFail(context.Canceled)
		r.cancel()
	} else {
		r.mayFail(ferry.ErrClosed)
		Check(p.t, r.Close())
	}
	p.finish(r)
}

func (p *program) finish(r *transfer) {
	err := r.Wait()
	r.cancel()
	p.log("transfer %d ends with %v", r.number, err)
	p.readNotifications()
	if err == nil && r.notifies && r.src.share != nil {
		Eventually(p.t, "a read's notification", func() bool { p.readNotifications(); return r.notified })
	}
	p.active = slices.DeleteFunc(p.active, func(other *transfer) bool { return other == r })
	if l := cmp.Or(r.dst.share, r.src.share); l != nil && l.mayExpire {
		r.mayFail(ferry.ErrRevoked)
	}
	switch {
	case err != nil && !slices.ContainsFunc(r.allowedErrors, func(kind error) bool { return errors.Is(err, kind) }):
		p.fail("transfer %d has no reason to fail", r.number)
	case err == nil && r.mustFail:
		p.fail("transfer %d has used a share that had ended", r.number)
	case err == nil && r.notifies != r.notified:
		p.fail("transfer %d has succeeded without its notification", r.number)
	case err == nil && !r.dst.released:
		for _, c := range r.dst.cells {
			c.abandonedWrites = nil
		}
	}
	if l := r.src.share; err != nil && l != nil {
		l.abandonedReads = append(l.abandonedReads, r.src)
	} else {
		p.release(r.src, false)
	}
	p.release(r.dst, err != nil && r.dst.share != nil)
	if err == nil {
		p.succeeded++
		p.wantCompleted(r)
	}
}

func (p *program) readNotifications() {
	for _, side := range p.sides {
		for notification, err := side.Owner.NextNotification(Cancelled()); err == nil; notification, err = side.Owner.NextNotification(Cancelled()) {
			r := p.transfers[Must(strconv.Atoi(string(notification.Data)))]
			if r.number <= p.latestNotified[r.side] || r.mustFail {
				p.fail("the notification of transfer %d is out of order, or of a transfer that cannot have completed", r.number)
			}
			p.latestNotified[r.side], r.notified = r.number, true
			if r.dst.released {
				p.wantCompleted(r)
				continue
			}
			for i, c := range r.dst.cells {
				if !bytes.Equal(c.content(), r.payload[i]) {
					p.fail("the notification of transfer %d has overtaken its bytes", r.number)
				}
			}
		}
	}
}
