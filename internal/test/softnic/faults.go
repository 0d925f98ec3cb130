package softnic

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// Cut drops all that a device sends or is sent, with no event and no error, or lets it through again. The network keeps a
// copy of each write that it drops, for [Network.ReleaseDelayed].
func (d *Device) Cut(cut bool) {
	d.network.mu.Lock()
	defer d.network.mu.Unlock()
	d.options.Unreachable = cut
	for _, q := range d.network.queues {
		q.wakeWorker()
	}
}

// Lower is Cut for a port that reports it.
func (d *Device) Lower(down bool) {
	d.Cut(down)
	if down {
		d.Report(nic.PortDown)
	} else {
		d.Report(nic.PortUp)
	}
}

// Usage is what one device has done.
type Usage struct {
	Queues int   // that are open
	Posted int   // operations of either end that have yet to run
	Bytes  int64 // read or written by either end, but for signals
}

// Usage returns it so far.
func (d *Device) Usage() Usage {
	d.network.mu.Lock()
	defer d.network.mu.Unlock()
	usage := Usage{Queues: d.queues, Bytes: d.moved}
	for _, q := range d.network.queues {
		if peer := d.network.queues[q.peer]; !q.signalling && (q.device == d || (peer != nil && peer.device == d)) {
			usage.Posted += len(q.pending)
		}
	}
	return usage
}

func (d *Device) reaches(other *Device) bool {
	return !d.options.Unreachable && !other.options.Unreachable && d.options.Switch == other.options.Switch
}

func (d *Device) carries(op operation) bool {
	return d.options.MTU == 0 || min(op.size(), 4096) <= uint32(d.options.MTU)
}

// A delayedWrite has left its NIC, so closing the queue there does not stop it.
type delayedWrite struct {
	queue  uint64 // at its target
	resent *bool  // it has arrived since by a retry, so the target takes it for a duplicate
	to     nic.Target
	bytes  []byte
}

func (q *queue) delayWrites() {
	race.BeginCopy()
	defer race.EndCopy()
	for i := range q.pending {
		op := &q.pending[i]
		if !op.write || op.signal || op.resent != nil {
			continue
		}
		w := delayedWrite{queue: q.peer, resent: new(bool), to: nic.Target{Address: op.Address, Key: q.imported[op.Key].Key}}
		for _, s := range op.segments {
			w.bytes = slices.Concat(w.bytes, q.device.lookUp(uint64(s.Local), s.Address, s.Size, 0))
		}
		op.resent, q.delayed = w.resent, append(q.delayed, w)
	}
}

// Delayed returns how many writes the network is keeping.
func (n *Network) Delayed() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.delayed)
}

// ReleaseDelayed delivers them. As on a NIC, one takes effect if the target's queue and key are still open.
func (n *Network) ReleaseDelayed() {
	n.mu.Lock()
	defer n.mu.Unlock()
	race.BeginCopy()
	defer race.EndCopy()
	for _, w := range n.delayed {
		if target := n.queues[w.queue]; target != nil && !*w.resent {
			copy(target.device.lookUp(w.to.Key, w.to.Address, uint32(len(w.bytes)), nic.RemoteWrite), w.bytes)
		}
	}
	n.delayed = nil
}
