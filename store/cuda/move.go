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

func (set *blockSet) add(b *block) {
	set.guards.Add(&b.guard)
	if !slices.Contains(set.devices, b.device) {
		set.devices = append(set.devices, b.device)
	}
}

// eachDevice calls work for each device. It holds one queue at a time, so batches cannot deadlock.
func (set *blockSet) eachDevice(work func(*device, *queue) error) error {
	if !set.guards.Acquire() {
		return errMemoryClosed
	}
	defer set.guards.Release()
	for _, d := range set.devices {
		if err := d.withQueue(func(q *queue) error { return work(d, q) }); err != nil {
			return fmt.Errorf("GPU %d: %w", d.ordinal, err)
		}
	}
	return nil
}

// Move copies between blocks of any devices and host memory, which is most often a staging buffer.
func (*block) Move(write bool, pieces []store.Piece) error {
	var set blockSet
	for i := range pieces {
		set.add(pieces[i].Batcher.(*block))
	}
	return set.eachDevice(func(d *device, q *queue) error {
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

// ends returns the block whose device makes a move, which is the destination if it can be, and the other side.
func ends(m *region.Move) (own *block, ownOff int64, other *region.Region, otherOff int64, write bool) {
	if m.Dst.Device != nil {
		return m.Dst.Device.(*block), m.DstOff, m.Src, m.SrcOff, true
	}
	return m.Src.Device.(*block), m.SrcOff, m.Dst, m.DstOff, false
}

// Copy copies between blocks of any devices and host regions.
func (*block) Copy(moves []region.Move, lock bool) error {
	var set blockSet
	var sources guard.Set
	for i := range moves {
		own, _, other, _, _ := ends(&moves[i])
		set.add(own)
		if other.Device != nil {
			sources.Add(&other.Device.(*block).guard)
		}
	}
	set.guards = append(set.guards, sources...)

	var relayed []region.Move
	err := set.eachDevice(func(d *device, q *queue) (err error) {
		s := reachability{queue: q, lock: lock}
		for i := 0; i < len(moves) && err == nil; i++ {
			m := &moves[i]
			switch own, ownOff, other, otherOff, write := ends(m); {
			case own.device != d:
			case other.Device == nil:
				err = q.addHost(write, own, ownOff, other.Memory[otherOff:][:m.Len], s.reaches(own, other))
			case other.Device.(*block).device == d || s.reaches(own, other):
				err = q.add(own.start.Plus(ownOff), other.Device.(*block).start.Plus(otherOff), m.Len)
			default:
				relayed = append(relayed, *m)
			}
		}
		return err
	})
	if err != nil || relayed == nil {
		return err
	}
	return relay(relayed)
}

// A reachability finds which regions one device reaches by itself. It asks the driver once for each in a batch.
type reachability struct {
	queue *queue
	lock  bool

	latest  *region.Region
	reached bool // the latest
	known   map[*region.Region]bool
}

func (s *reachability) reaches(own *block, other *region.Region) bool {
	if other == s.latest {
		return s.reached
	}
	reached, ok := s.known[other]
	if !ok {
		if s.known == nil {
			s.known = make(map[*region.Region]bool)
		}
		reached = s.ask(own, other)
		s.known[other] = reached
	}
	s.latest, s.reached = other, reached
	return reached
}

func (s *reachability) ask(own *block, other *region.Region) bool {
	if other.Device != nil {
		source := other.Device.(*block)
		err := own.device.checkReach(s.queue, source)
		if err != nil {
			own.setFallback("direct access between GPUs", err)
			source.setFallback("direct access between GPUs", err)
		}
		return err == nil
	}
	if !other.PageLock.Held() && (!s.lock || other.Size < smallestLock) {
		return false
	}
	if !other.PageLock.Held() && hasRing(own.device.ordinal) {
		own.setFallback("page-locking a host region", errRingOpen)
		return false
	}
	start := cu.AddressOf(other.Memory)
	err := other.PageLock.Take(func() (func() error, error) { return lockPages(own.device, start, other.Size) })
	if err == nil {
		err = s.queue.CheckReach(start)
	}
	if err != nil {
		own.setFallback("page-locking a host region", err)
	}
	return err == nil
}
