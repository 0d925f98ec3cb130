package ucp

import (
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/wakeup"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// A worker cannot sleep while its peer's ring in shared memory is full, which lasts for as long as that peer is frozen.
// It is polled without a pause for busyFor after its last progress, and then by a timer that backs off.
const busyFor, longestPause = 200 * time.Microsecond, 50 * time.Millisecond

type queue struct {
	device           *device
	worker, endpoint uintptr
	address          []byte
	ports            ports
	notifier         *wakeup.Notifier
	broken           status // UCX's callback sets it
	err              error

	initiator
	target
	// unsettled says that Poll may have more to do, of which the worker's descriptor would not tell.
	unsettled    bool
	progressedAt time.Duration

	// The hot paths pass these to UCX.
	args   [6]uintptr
	params requestParams
}

func (d *device) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	q := &queue{device: d, notifier: wakeup.New(wake, longestPause)}
	if err := q.open(); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

// An address is a count of TCP ports (1), each of them (2), and the worker's address, with a checksum.
func (q *queue) open() error {
	worker, err := q.ports.find(q.device.tcpPorts, q.createWorker)
	if err != nil {
		return err
	}
	q.address = append(q.ports.appendNumbers(nil), worker...)
	q.address = le.AppendUint32(q.address, crc32.ChecksumIEEE(q.address))
	if len(q.address) > nic.MaxAddress {
		return errs.New(errs.ErrLimit, "UCX's address has %d bytes, of %d at most; name fewer devices in UCX_NET_DEVICES, or transports in UCX_TLS",
			len(q.address), nic.MaxAddress)
	}
	var descriptor int32
	if err := try("ucp_worker_get_efd", lib.getEventFD, q.worker, uintptr(unsafe.Pointer(&descriptor))); err != nil {
		return err
	}
	return q.notifier.Watch(int(descriptor))
}

func (q *queue) createWorker() (address []byte, err error) {
	params := workerParams{workerParamThreadMode, threadModeSerialized}
	if err := try("ucp_worker_create", lib.workerCreate, q.device.context, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&q.worker))); err != nil {
		return nil, err
	}
	var packed *byte
	var size uintptr
	if err := try("ucp_worker_get_address", lib.getAddress, q.worker, uintptr(unsafe.Pointer(&packed)), uintptr(unsafe.Pointer(&size))); err != nil {
		return nil, err
	}
	defer call(lib.releaseAddress, q.worker, uintptr(unsafe.Pointer(packed)))
	return append(address, unsafe.Slice(packed, size)...), nil
}

func (q *queue) Address() []byte { return q.address }

// onError is called within ucp_worker_progress.
var onError = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(broken *status, _ uintptr, cause status) { *broken = cause })
})

func (q *queue) Connect(address []byte) error {
	// UCX parses an address without knowing its length, so it gets only what a peer's driver has made.
	n := len(address) - crc32.Size
	if n < 1 || le.Uint32(address[n:]) != crc32.ChecksumIEEE(address[:n]) {
		return errs.New(errs.ErrProtocol, "the peer's address is damaged")
	}
	numbers, worker, err := cutNumbers(address[:n])
	if err != nil {
		return err
	}
	params := epParams{
		fieldMask: epParamAddress | epParamErrorMode | epParamErrorHandler, address: &worker[0], errMode: errorModePeer,
		onError: onError(), argument: &q.broken,
	}
	if err := try("ucp_ep_create", lib.epCreate, q.worker, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&q.endpoint))); err != nil {
		return fmt.Errorf("%w: %w (this end has %s)", nic.ErrNoQueue, err, q.device.detail)
	}
	return q.ports.findDialed(numbers)
}

func (q *queue) Vouch() []byte { return q.ports.vouch() }

func (q *queue) Admit(vouched []byte) error {
	q.unsettled = true
	q.notifier.Signal()
	return q.fail(q.ports.admit(vouched))
}

func (q *queue) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	return q.device.Register(memory, access)
}

func (q *queue) fail(err error) error {
	if q.err == nil {
		q.err = err
	}
	return q.err
}

func (q *queue) Poll(events []nic.Event) (n int, err error) {
	if q.err == nil && !q.ports.closed {
		_ = q.fail(q.ports.closeOnceAllHaveCome())
	}
	if q.err != nil || !q.ports.closed {
		return 0, q.err
	}
	q.progress()
	q.serve()
	n = q.complete(&q.serving, events)
	n += q.complete(&q.started, events[n:])
	if n == 0 { // so that the peer's last signals are not lost
		_ = q.fail(q.broken.of("the connection failed"))
	}
	return n, q.err
}

// progress reports whether UCX had anything to do.
func (q *queue) progress() bool {
	q.unsettled = uint32(q.call(lib.progress, q.worker)) > 0
	if q.unsettled {
		q.progressedAt = clock.Now()
		q.notifier.ResetBackoff()
	}
	return q.unsettled
}

func (q *queue) Sleep() bool {
	switch {
	case q.err != nil:
		return false
	case !q.ports.closed:
		if q.ports.admitted {
			q.notifier.SetTimer()
		}
		return true
	case q.unsettled || q.broken != statusOK:
		return false
	}
	switch outcome := status(q.call(lib.arm, q.worker)); {
	case outcome == statusOK:
		// Verbs gives no event for a completion that came before its queue was armed, and UCX does not look for one.
		if q.progress() || q.broken != statusOK {
			return false
		}
		q.notifier.Arm()
	case outcome != statusBusy:
		_ = q.fail(outcome.of("ucp_worker_arm"))
		return false
	case clock.Now()-q.progressedAt < busyFor:
		return false
	default:
		q.notifier.SetTimer()
	}
	return true
}

// Close makes no progress, so it reads nothing more from the peer or from a stranger.
func (q *queue) Close() error {
	q.notifier.Stop()
	if q.worker == 0 {
		return nil
	}
	if q.endpoint != 0 {
		q.params = requestParams{opAttrMask: opFlags, flags: closeForce}
		if closing := q.call(lib.epClose, q.endpoint, q.paramsAddress()); isRequest(closing) {
			call(lib.requestFree, closing)
		}
	}
	q.started.abandon()
	q.serving.abandon()
	if q.receiving != 0 {
		call(lib.requestFree, q.receiving)
	}
	call(lib.workerDestroy, q.worker)
	q.worker, q.endpoint = 0, 0
	return errors.Join(q.started.release(), q.serving.release())
}

// call is for the hot paths. Its arguments point only to C's memory, or into the queue, which is on the heap.
func (q *queue) call(function uintptr, args ...uintptr) uintptr {
	return call(function, q.args[:copy(q.args[:], args)]...)
}

func (q *queue) paramsAddress() uintptr { return uintptr(unsafe.Pointer(&q.params)) }
