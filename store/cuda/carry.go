package cuda

import (
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// ends returns the block whose device makes a move, which is the destination if it can be, and the other side.
func ends(m *region.Move) (near *block, nearOff int64, far *region.Region, farOff int64, write bool) {
	if m.Dst.Device != nil {
		return m.Dst.Device.(*block), m.DstOff, m.Src, m.SrcOff, true
	}
	return m.Src.Device.(*block), m.SrcOff, m.Dst, m.DstOff, false
}

// Copy copies between blocks of any devices and host regions.
func (*block) Copy(moves []region.Move, lock bool) error {
	var p blockSet
	var sources guard.Set
	for i := range moves {
		near, _, far, _, _ := ends(&moves[i])
		p.add(near)
		if far.Device != nil {
			sources.Add(&far.Device.(*block).guard)
		}
	}
	p.guards = append(p.guards, sources...)

	var relayed []region.Move
	err := p.visit(func(d *device, q *queue) (err error) {
		s := reachability{queue: q, lock: lock}
		for i := 0; i < len(moves) && err == nil; i++ {
			m := &moves[i]
			switch near, nearOff, far, farOff, write := ends(m); {
			case near.device != d:
			case far.Device == nil:
				err = q.addHost(write, near, nearOff, far.Memory[farOff:][:m.Len], s.reaches(near, far))
			case far.Device.(*block).device == d || s.reaches(near, far):
				err = q.add(near.start.Plus(nearOff), far.Device.(*block).start.Plus(farOff), m.Len)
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

func (s *reachability) reaches(near *block, far *region.Region) bool {
	if far == s.latest {
		return s.reached
	}
	reached, ok := s.known[far]
	if !ok {
		if s.known == nil {
			s.known = make(map[*region.Region]bool)
		}
		reached = s.ask(near, far)
		s.known[far] = reached
	}
	s.latest, s.reached = far, reached
	return reached
}

func (s *reachability) ask(near *block, far *region.Region) bool {
	if far.Device != nil {
		source := far.Device.(*block)
		err := near.device.checkReach(s.queue, source)
		if err != nil {
			near.noteFallback("direct access between GPUs", err)
			source.noteFallback("direct access between GPUs", err)
		}
		return err == nil
	}
	if !far.PageLock.Held() && (!s.lock || far.Size < smallestLock) {
		return false
	}
	start := cu.AddressOf(far.Memory)
	err := far.PageLock.Take(func() (func() error, error) { return lockPages(near.device, start, far.Size) })
	if err == nil {
		err = s.queue.CheckReach(start)
	}
	if err != nil {
		near.noteFallback("page-locking a host region", err)
	}
	return err == nil
}
