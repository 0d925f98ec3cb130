package ofi

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/wakeup"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// maxPollInterval is for a provider that does not tell of its events.
const maxPollInterval = 2 * time.Millisecond

// A queue is an endpoint with one peer. It shares nothing with others, since closing an endpoint is the only
// way to abandon operations.
type queue struct {
	device   *device
	endpoint *fidEP
	cq       *fidCQ
	eq       *fidEQ // only on EFA
	av       *fidAV
	name     []byte
	peer     uint64 // fiNotAvailable until Connect
	notifier *wakeup.Notifier
	inFlight
	doorbell
}

func (d *device) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	q := &queue{device: d, peer: fiNotAvailable, inFlight: newInFlight(int(d.info.txAttr.size)), notifier: wakeup.New(wake, maxPollInterval)}
	if err := q.open(); err != nil {
		_ = q.Close()
		return nil, fmt.Errorf("cannot make an endpoint on %s: %w", d.domain, err)
	}
	return q, nil
}

func (q *queue) open() (err error) {
	d, domain := q.device, q.device.handle
	err = q.openCQ()
	if err != nil {
		return err
	}
	q.av, err = create[fidAV]("fi_av_open", domain.ops.avOpen, &domain.fid, &avAttr{kind: d.info.domainAttr.avType, count: 1})
	if err != nil {
		return err
	}
	q.endpoint, err = create[fidEP]("fi_endpoint", domain.ops.endpoint, &domain.fid, d.info)
	if err != nil {
		return err
	}
	err = q.endpoint.bind(&q.av.fid, 0)
	if err != nil {
		return err
	}
	err = q.endpoint.bind(&q.cq.fid, fiTransmit|fiRecv)
	if err != nil {
		return err
	}
	if d.efa {
		q.endpoint.forbidCUDACalls()
		err = q.openEQ()
		if err != nil {
			return err
		}
	}
	err = q.endpoint.enable()
	if err != nil {
		return err
	}
	if d.useDoorbell {
		for range doorbellReceives {
			q.postDoorbellReceive()
		}
	}
	q.name, err = q.endpoint.name()
	return errors.Join(q.err, err)
}

// openCQ does without a wait descriptor if the provider has none.
func (q *queue) openCQ() (err error) {
	domain := q.device.handle
	open := func(size uintptr, waitObj uint32) (*fidCQ, error) {
		attr := &cqAttr{size: size, format: fiCQFormatData, waitObj: waitObj}
		return create[fidCQ]("fi_cq_open", domain.ops.cqOpen, &domain.fid, attr)
	}
	if q.device.efa {
		q.cq, err = open(efaCompletions, fiWaitNone)
		return err
	}
	q.cq, err = open(maxDepth+receives, fiWaitFD)
	if err != nil {
		q.cq, err = open(maxDepth+receives, fiWaitNone)
		return err
	}
	if descriptor, err := q.cq.waitDescriptor(); err == nil {
		q.waitFor = address(q.cq)
		return q.notifier.Watch(descriptor)
	}
	return nil
}

// Address begins with the provider, since one provider's name for an endpoint may pass for another's.
func (q *queue) Address() []byte {
	return slices.Concat([]byte(q.device.provider), []byte{0}, q.name)
}

func (q *queue) Connect(address []byte) error {
	if q.peer != fiNotAvailable {
		return errors.New("the endpoint has a peer already")
	}
	provider, name, _ := bytes.Cut(address, []byte{0})
	if string(provider) != q.device.provider {
		return errs.New(errs.ErrProtocol, "the peer's libfabric provider is %.32q, and this one is %q", provider, q.device.provider)
	}
	format := q.device.info.addrFormat
	mine, theirs := ipOf(format, q.name), ipOf(format, name)
	if len(name) != len(q.name) || mine.BitLen() != theirs.BitLen() {
		return errs.New(errs.ErrProtocol, "the peer's endpoint has an address of %d bytes, of another kind than that of %s", len(name), q.device.candidate)
	}
	if mine.IsLoopback() && !theirs.IsLoopback() {
		return fmt.Errorf("an endpoint on loopback cannot reach %s", theirs)
	}
	peer, err := q.av.insert(name)
	if err != nil {
		return fmt.Errorf("cannot use the peer's address: %w", err)
	}
	q.peer = peer
	q.message = msgRMA{msgIov: &q.pieces[0], desc: &q.descriptors[0], addr: peer, rmaIov: &q.target, rmaIovCount: 1}
	return nil
}

func (q *queue) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	if !q.device.attrs.QueueBound {
		return q.device.Register(memory, access)
	}
	return q.device.register(memory, access, q)
}

func (*queue) ImportKey(packed []byte) (nic.Target, error) { return nic.UnpackTarget(packed, keySize) }
func (*queue) ReleaseKey(nic.Target)                       {}

func (q *queue) Close() error {
	q.notifier.Stop()
	if q.endpoint != nil {
		err := q.endpoint.close()
		// Versions of the manual differ on whether bound registrations are closed before their endpoint or after.
		if errors.Is(err, errBusy) && q.device.attrs.QueueBound {
			err = q.closeBound()
			if err == nil {
				err = q.endpoint.close()
			}
		}
		if err != nil {
			return err
		}
	}
	var err error
	if q.av != nil {
		err = q.av.close()
	}
	if q.cq != nil {
		err = errors.Join(err, q.cq.close())
	}
	if q.eq != nil {
		err = errors.Join(err, q.eq.close())
	}
	q.endpoint, q.av, q.cq, q.eq, q.err = nil, nil, nil, nil, errs.ErrClosed
	return err
}

// connectTimeout is how long a provider may refuse every operation, with none in flight. That is all the sign
// that ofi_rxm gives of a peer which it cannot reach.
var connectTimeout = 20 * time.Second

func (q *queue) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (int, error) {
	return q.start(id, write, 0, ops, segments)
}

func (q *queue) Signal(id uint32, to nic.Target, from nic.Segment, number uint32) (bool, error) {
	if q.device.useDoorbell {
		return q.writeWithDoorbell(id, to, from, number)
	}
	q.message.data = uint64(number)
	started, err := q.start(id, true, fiRemoteCQData, []nic.Op{{Target: to, Segments: 1}}, []nic.Segment{from})
	return started == 1, err
}

func (q *queue) start(id uint32, write bool, flags uintptr, ops []nic.Op, segments []nic.Segment) (started int, err error) {
	q.sendDoorbell()
	if q.err != nil {
		return 0, q.err
	} else if q.peer == fiNotAvailable {
		return 0, q.fail(errors.New("the endpoint has no peer"))
	}
	name, function := "fi_readmsg", q.endpoint.rma.readmsg
	if write {
		name, function, flags = "fi_writemsg", q.endpoint.rma.writemsg, flags|fiDeliveryComplete
	}
	room := min(len(ops), len(q.freeContexts))
	if q.doorbellPending {
		room = 0
	}
	for flags |= fiCompletion | fiMore; started < room; started++ {
		op := ops[started]
		err = q.compose(op, segments, write)
		if err != nil {
			return started, q.fail(err)
		}
		segments = segments[op.Segments:]
		if started == room-1 || q.device.efa { // others also stop waiting for more when they refuse one
			flags &^= fiMore
		}
		q.message.context = q.nextContext()
		result := q.call(function, address(q.endpoint), address(&q.message), flags)
		if result == -int(errAgain) {
			err = q.recordRefusal()
			break
		} else if result < 0 {
			return started, q.fail(failure(name, result))
		}
		q.takeContext(q.freePosts[len(q.freePosts)-1])
	}
	if started > 0 {
		last := len(q.freePosts) - 1
		q.posts[q.freePosts[last]], q.freePosts = post{id, int32(started)}, q.freePosts[:last]
		q.refusedSince = 0
		q.notifier.ResetBackoff()
	}
	if started < len(ops) {
		q.wasFull, q.freed = true, false
	}
	return started, err
}

// compose fills in the message. It checks what a NIC would, since a bad descriptor crashes a provider.
func (q *queue) compose(op nic.Op, segments []nic.Segment, write bool) error {
	attrs := &q.device.attrs
	if op.Segments < 1 || op.Segments > min(attrs.MaxSegments, len(segments)) {
		return fmt.Errorf("an operation has %d segments, of %d that are left and %d that are allowed", op.Segments, len(segments), attrs.MaxSegments)
	}
	var total uintptr
	for i, segment := range segments[:op.Segments] {
		r := q.device.locals.Find(segment.Local)
		if r == nil || !r.serves(q, segment, write) {
			return fmt.Errorf("registration %d does not allow this use of %d bytes at %#x", segment.Local, segment.Size, segment.Address)
		}
		q.pieces[i], q.descriptors[i] = iovec{uintptr(segment.Address), uintptr(segment.Size)}, r.descriptor
		total += uintptr(segment.Size)
	}
	if total > uintptr(attrs.MaxMessage) {
		return fmt.Errorf("an operation has %d bytes, and %d are allowed", total, attrs.MaxMessage)
	}
	q.target = rmaIov{op.Address, total, op.Key}
	q.message.iovCount = uintptr(op.Segments)
	return nil
}

func (r *registration) serves(q *queue, segment nic.Segment, write bool) bool {
	offset := segment.Address - r.start
	return offset < r.size && uint64(segment.Size) <= r.size-offset &&
		(write || r.access&nic.LocalWrite != 0) && (r.queue == nil || r.queue == q)
}

func (q *queue) recordRefusal() error {
	q.refused = true
	if now := clock.Now(); q.busy() || q.refusedSince == 0 {
		q.refusedSince = now
	} else if now-q.refusedSince > connectTimeout {
		return q.fail(fmt.Errorf("%s has not reached the peer's endpoint in %v", q.device.candidate, connectTimeout))
	}
	return nil
}

func (q *queue) Poll(events []nic.Event) (n int, err error) {
	q.sendDoorbell()
	// An entry makes one event at most.
	for q.err == nil && n < len(events) {
		room := min(len(events)-n, len(q.entries))
		result := q.call(q.cq.ops.read, address(q.cq), address(&q.entries), uintptr(room))
		switch {
		case result == 0 || result == -int(errAgain):
			return n, q.pollEQ()
		case result == -int(errAvail):
			return n, q.fail(q.cq.readError())
		case result < 0:
			return n, q.fail(failure("fi_cq_read", result))
		}
		q.notifier.ResetBackoff()
		for i := range result {
			if event, ok := q.complete(&q.entries[i]); ok {
				events[n] = event
				n++
			}
			if q.entries[i].flags&fiRecv != 0 && q.device.useDoorbell {
				q.postDoorbellReceive()
			}
		}
		if result < room && n > 0 {
			break
		}
	}
	return n, q.err
}

func (q *queue) Sleep() bool {
	if q.err != nil {
		return false
	}
	if q.notifier.Watches() {
		fabric := q.device.fabric
		result := q.call(fabric.ops.trywait, address(fabric), address(&q.waitFor), 1)
		if result == -int(errAgain) {
			return false
		} else if result < 0 {
			q.notifier.Stop() // the descriptor is of no use, so the timer takes over
		}
	}
	switch {
	case q.wasFull && q.freed:
		q.notifier.Signal()
	case !q.notifier.Watches(), q.refused, q.doorbellPending:
		q.notifier.SetTimer()
	}
	q.wasFull, q.refused = q.wasFull && !q.freed, false
	q.notifier.Arm()
	return true
}
