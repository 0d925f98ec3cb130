package softnic

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
)

const depth = 48

type queue struct {
	*Network
	device *Device
	id     uint64
	peer   uint64
	wake   chan<- struct{}
	work   chan struct{}
	worker sync.WaitGroup
	timer  *time.Timer // for a device that is polled

	imported          map[uint64]nic.Target // by handle
	pending           []operation
	events            []nic.Event
	armed, signalling bool
	err               error
}

type operation struct {
	nic.Target
	segments      []nic.Segment
	write, signal bool
	number        uint32
	post          *post
	resent        *bool // of the copy that the network has kept, if any
}

func (op operation) size() (size uint32) {
	for _, s := range op.segments {
		size += s.Size
	}
	return size
}

type post struct {
	id   uint32
	left int
}

// NewQueue implements nic.Device.
func (d *Device) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	n := d.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if most := d.options.MaxQueues; most > 0 && d.queues == most {
		return nil, errors.New("the NIC has no more queues")
	}
	n.serial++
	if n.queues == nil {
		n.queues = make(map[uint64]*queue)
	}
	q := &queue{Network: n, device: d, id: n.serial, wake: wake, work: make(chan struct{}, 1)}
	q.timer = time.AfterFunc(time.Hour, q.signal)
	n.queues[q.id] = q
	n.counts.Queues++
	d.queues++
	q.worker.Go(func() {
		for range q.work {
			runtime.Gosched() // a NIC takes time, or on one processor it and its poller would keep other lanes from running
			for q.step() {
			}
		}
	})
	return q, nil
}

func (q *queue) Address() []byte { return binary.LittleEndian.AppendUint64([]byte("soft"), q.id) }

func (q *queue) Connect(address []byte) error {
	id, ok := bytes.CutPrefix(address, []byte("soft"))
	if !ok || len(id) != 8 {
		return errors.New("a malformed address")
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.peer = binary.LittleEndian.Uint64(id)
	return nil
}

func (q *queue) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	return q.device.register(memory, access)
}

func (q *queue) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	started := min(len(ops), depth-len(q.pending))
	p := &post{id, started}
	for _, op := range ops[:started] {
		q.accept(operation{Target: op.Target, segments: slices.Clone(segments[:op.Segments]), write: write, post: p})
		segments = segments[op.Segments:]
		q.counts.Operations, q.counts.Segments = q.counts.Operations+1, q.counts.Segments+op.Segments
	}
	return started, nil
}

func (q *queue) Signal(id uint32, to nic.Target, from nic.Segment, number uint32) (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.signalling = true
	if len(q.pending) == depth {
		return false, nil
	}
	q.accept(operation{Target: to, segments: []nic.Segment{from}, write: true, signal: true, number: number, post: &post{id, 1}})
	return true, nil
}

func (q *queue) accept(op operation) {
	info, most := q.device.Info(), q.device.Info().MaxReadSegments
	if op.write {
		most = info.MaxSegments
	}
	size := 0
	for _, s := range op.segments {
		size += int(s.Size)
		if s.Size == 0 {
			panic("softnic: an empty segment")
		}
	}
	if size == 0 || size > info.MaxMessage || len(op.segments) > most {
		panic("softnic: an operation is outside the limits")
	}
	if peer := q.queues[q.peer]; q.peer == 0 || (peer != nil && peer.peer != q.id) {
		panic("softnic: a post before both ends have connected")
	}
	if _, ok := q.imported[op.Key]; !ok {
		panic("softnic: a post with a key that this queue has not imported, or has released")
	}
	q.pending = append(q.pending, op)
	q.wakeWorker()
}

func (q *queue) wakeWorker() {
	select {
	case q.work <- struct{}{}:
	default:
	}
}

func (q *queue) step() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	peer := q.queues[q.peer]
	// A peer that has gone is silent, as in libfabric.
	if q.err != nil || len(q.pending) == 0 || peer == nil || (q.stalled && !q.signalling) {
		return false
	}
	if !q.device.reaches(peer.device) {
		q.delayWrites()
		return false
	}
	if slices.ContainsFunc(q.pending, func(op operation) bool { return !q.device.carries(op) || !peer.device.carries(op) }) {
		return false
	}
	op := q.pending[0]
	if peer.device.options.Buffers { // a flush relies on the order of a queue
		q.pending = q.pending[1:]
	} else {
		op = pick(&q.pending)
	}
	if err := q.perform(op, peer.device); err != nil {
		q.fail(err)
		return false
	}
	if op.resent != nil {
		*op.resent = true
	}
	if op.signal {
		peer.addEvent(nic.Event{Kind: nic.Signalled, Number: op.number})
	}
	op.post.left--
	if op.post.left == 0 {
		q.addEvent(nic.Event{Kind: nic.Done, Number: op.post.id})
	}
	q.wakeUser() // there is room
	return true
}

func (q *queue) perform(op operation, there *Device) error {
	localAccess, remoteAccess := nic.LocalWrite, nic.RemoteRead
	if op.write {
		localAccess, remoteAccess = 0, nic.RemoteWrite
	}
	size := op.size()
	remote := there.lookUp(q.imported[op.Key].Key, op.Address, size, remoteAccess)
	if remote == nil {
		return errors.New("remote access error")
	}
	if !op.signal {
		q.device.moved += int64(size)
		there.moved += int64(size)
	}
	race.BeginCopy()
	defer race.EndCopy()
	buffered := op.write && !op.signal && there.options.Buffers
	if !buffered {
		there.drain()
	}
	for _, s := range op.segments {
		local, place := q.device.lookUp(uint64(s.Local), s.Address, s.Size, localAccess), remote
		remote = remote[s.Size:]
		switch {
		case local == nil:
			panic("softnic: local memory is not registered, or was deregistered too soon")
		case buffered:
			held := slices.Clone(local)
			there.buffered = append(there.buffered, func() { copy(place, held) })
		case op.write:
			copy(place, local)
		default:
			copy(local, place)
		}
	}
	return nil
}

func (q *queue) addEvent(e nic.Event) {
	q.events = append(q.events, e)
	q.wakeUser()
}

func (q *queue) fail(err error) {
	q.err = cmp.Or(q.err, err)
	q.wakeUser()
}

func (q *queue) wakeUser() {
	if q.armed {
		q.armed = false
		q.signal()
	}
}

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *queue) Poll(events []nic.Event) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := copy(events, q.events)
	q.events = slices.Delete(q.events, 0, n)
	if len(q.events) > 0 {
		return n, nil
	}
	return n, q.err
}

func (q *queue) Sleep() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.counts.Sleeps++
	if q.device.options.Polled {
		q.timer.Reset(2 * time.Millisecond)
		return q.err == nil
	}
	q.armed = len(q.events) == 0 && q.err == nil
	return q.armed
}

func (q *queue) Close() error {
	q.mu.Lock()
	delete(q.queues, q.id)
	q.device.queues--
	q.device.drain()
	q.timer.Stop()
	q.pending = nil
	close(q.work)
	q.mu.Unlock()
	q.worker.Wait()
	return nil
}
