package cuda

import (
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/store"
)

// A blockSet is the blocks that one batch touches.
type blockSet struct {
	guards  guard.Set
	devices []*device
}

func (p *blockSet) add(b *block) {
	p.guards.Add(&b.guard)
	if !slices.Contains(p.devices, b.device) {
		p.devices = append(p.devices, b.device)
	}
}

// visit gives each device its turn. It holds one queue at a time, so batches cannot wait for each other in a ring.
func (p *blockSet) visit(work func(*device, *queue) error) error {
	if !p.guards.Acquire() {
		return errMemoryClosed
	}
	defer p.guards.Release()
	for _, d := range p.devices {
		if err := d.withQueue(func(q *queue) error { return work(d, q) }); err != nil {
			return fmt.Errorf("GPU %d: %w", d.ordinal, err)
		}
	}
	return nil
}

// Move copies between blocks of any devices and host memory, which is most often a staging buffer.
func (*block) Move(write bool, pieces []store.Piece) error {
	var p blockSet
	for i := range pieces {
		p.add(pieces[i].Batcher.(*block))
	}
	return p.visit(func(d *device, q *queue) error {
		for _, piece := range pieces {
			b := piece.Batcher.(*block)
			if b.device != d {
				continue
			}
			if err := q.addHost(write, b, piece.Offset, piece.Memory, reserve.reaches(b, piece.Memory)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (q *queue) addHost(write bool, b *block, off int64, memory []byte, reached bool) error {
	switch {
	case !reached:
		return q.addBounced(write, b, off, memory)
	case write:
		return q.add(b.start.Plus(off), cu.AddressOf(memory), int64(len(memory)))
	default:
		return q.add(cu.AddressOf(memory), b.start.Plus(off), int64(len(memory)))
	}
}

// relay makes moves between GPUs that cannot reach each other, by gathering into a staging buffer on one and
// scattering out of it on the other.
func relay(moves []region.Move) error {
	buffer := staging.Get()
	defer staging.Put(buffer)
	var reads, writes []store.Piece
	for len(moves) > 0 {
		reads, writes = reads[:0], writes[:0]
		for room := buffer[:]; len(room) > 0 && len(moves) > 0; {
			m := &moves[0]
			n := min(m.Len, int64(len(room)))
			reads = append(reads, store.Piece{Batcher: m.Src.Batcher, Offset: m.SrcOff, Memory: room[:n]})
			writes = append(writes, store.Piece{Batcher: m.Dst.Batcher, Offset: m.DstOff, Memory: room[:n]})
			room, m.SrcOff, m.DstOff, m.Len = room[n:], m.SrcOff+n, m.DstOff+n, m.Len-n
			if m.Len == 0 {
				moves = moves[1:]
			}
		}
		if err := reads[0].Batcher.Move(false, reads); err != nil {
			return err
		}
		if err := writes[0].Batcher.Move(true, writes); err != nil {
			return err
		}
	}
	return nil
}
