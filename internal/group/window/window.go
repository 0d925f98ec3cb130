// Package window carries out puts, gets and accumulates between fences.
//
// Only a buffer's owner touches it, and only during a fence. The ranks pair off round a ring, first for the
// gets and then for the rest. In each pair the origin lists its accesses, a batch at a time, and then their
// bytes travel.
package window

import (
	"cmp"
	"context"
	"encoding/binary"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
	"github.com/ferry-xfer/ferry/internal/mem/view"
)

// An Access pairs a local buffer with a range of a rank's exposed one. It is a
// put, unless Get or Type is set.
type Access struct {
	Offset int64
	Local  tagged.Buffer
	Get    bool
	Type   reduce.Type
	Op     reduce.Op
}

// The phases of a fence.
const (
	reading = iota
	writing
	phases
)

// A plan holds a rank's accesses by phase and by target.
type plan [phases]map[int][]Access

// A Window is one rank's end of a window.
type Window struct {
	team     *collective.Team
	exchange *tagged.Exchange
	rank     int
	id       uint64
	exposed  tagged.Buffer
	sizes    []int64 // by rank

	mu      sync.Mutex
	pending plan

	out, in direction
	operand []byte // for the exposed elements that are being combined
}

// Expose is a collective. The id tells the group's windows apart.
func Expose(team *collective.Team, exchange *tagged.Exchange, rank, ranks int, id uint64, b tagged.Buffer) (*Window, error) {
	w := &Window{team: team, exchange: exchange, rank: rank, id: id, exposed: b, sizes: make([]int64, ranks)}
	all, mine := make([]byte, 8*ranks), binary.LittleEndian.AppendUint64(nil, uint64(b.Size()))
	refusal := cmp.Or(check(&b, true), exchange.CheckPolicy(tagged.Use{Buffer: b, Access: tagged.Read | tagged.Write}, tagged.Any))
	if err := team.AllgatherRecords(collective.Expose, id, all, mine, refusal); err != nil {
		return nil, err
	}
	_, err := binary.Decode(all, binary.LittleEndian, w.sizes)
	return w, err
}

func check(b *tagged.Buffer, write bool) error {
	if err := b.Check(write); err != nil || b.IsOpen() {
		return err
	}
	return view.ErrRegionClosed
}

// Add queues an access for the next fence.
func (w *Window) Add(target int, a Access) error {
	if target < 0 || target >= len(w.sizes) {
		return errs.New(errs.ErrRange, "the group has ranks 0 to %d", len(w.sizes)-1)
	}
	if err := cmp.Or(check(&a.Local, a.Get), a.entry().check(w.sizes[target])); err != nil || a.Local.Size() == 0 {
		return err
	}
	phase, access := writing, tagged.Read
	if a.Get {
		phase, access = reading, tagged.Write
	}
	if err := w.exchange.CheckPolicy(tagged.Use{Buffer: a.Local, Access: access}, target); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending[phase] == nil {
		w.pending[phase] = make(map[int][]Access)
	}
	// An accumulate passes through private memory, so it is cut to fit. Each cut is between elements.
	for a.Type != 0 && a.Local.Size() > packSize {
		head := a
		head.Local = a.Local.Range(0, packSize)
		w.pending[phase][target] = append(w.pending[phase][target], head)
		a.Offset, a.Local = a.Offset+packSize, a.Local.Range(packSize, a.Local.Size()-packSize)
	}
	w.pending[phase][target] = append(w.pending[phase][target], a)
	return nil
}

// Drop forgets the queued accesses.
func (w *Window) Drop() { w.take() }

func (w *Window) take() (p plan) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, w.pending = w.pending, plan{}
	return p
}

// Fence is a collective.
func (w *Window) Fence(ctx context.Context) error {
	p, ranks := w.take(), len(w.sizes)

	// Each rank has a bit for every phase and target, so that pairs with no
	// accesses exchange nothing.
	mine := make([]byte, (phases*ranks+7)/8)
	for phase, targets := range p {
		for target := range targets {
			bit := phase*ranks + target
			mine[bit/8] |= 1 << (bit % 8)
		}
	}
	all := make([]byte, ranks*len(mine))
	if err := w.team.AllgatherRecords(collective.Fence, w.id, all, mine, check(&w.exposed, true)); err != nil {
		return err
	}
	for phase := range phases {
		bit := phase*ranks + w.rank
		for step := range ranks {
			target, origin := (w.rank+step)%ranks, (w.rank-step+ranks)%ranks
			isTarget := all[origin*len(mine)+bit/8]>>(bit%8)&1 != 0
			if err := w.step(ctx, phase, target, p[phase][target], origin, isTarget); err != nil {
				return err
			}
		}
	}
	return w.team.Barrier()
}
