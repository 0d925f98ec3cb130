package verbs

import "github.com/ferry-xfer/ferry/internal/nic"

// DryQueue returns a queue for measuring all but the library and the NIC, and needs neither. It builds real
// work requests and drops them: each post is done at once, no byte moves and no signal arrives. It never
// sends a wake-up, since Sleep is false for as long as there is an event to come.
func DryQueue() nic.Queue {
	depth := qpSizes[0].depth
	return newQueue(&dry{done: make([]uint64, 0, depth)}, depth)
}

type dry struct{ done []uint64 }

func (*dry) Address() []byte          { return []byte("dry") }
func (*dry) Connect([]byte) error     { return nil }
func (*dry) Close() error             { return nil }
func (*dry) inlines(nic.Segment) bool { return false }
func (*dry) repostReceives(int) error { return nil }
func (*dry) arm() error               { return nil }

func (*dry) Register(memory nic.Memory, _ nic.Access) (nic.Registration, error) {
	return &registration{remote: nic.Target{Address: uint64(memory.Address)}}, nil
}

func (d *dry) send(chain []ibvSendWR) error {
	d.done = append(d.done, chain[len(chain)-1].wrID)
	return nil
}

func (d *dry) poll(into []ibvWC) (int, error) {
	n := min(len(into), len(d.done))
	for i, id := range d.done[:n] {
		into[i] = ibvWC{wrID: id}
	}
	d.done = d.done[:copy(d.done, d.done[n:])]
	return n, nil
}
