package ofi

import (
	"fmt"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// EFA's provider departs from the manual in these ways, by the source of libfabric 2.6.
//
//   - It starts each segment by itself, and may refuse an operation of which it has started some. Those then arrive
//     at any time, with no completion. So an operation has one segment.
//   - It does not start what it has held back for FI_MORE when it refuses an operation, or when it has put one off
//     until a handshake. So it is never promised more.
//   - Its wait descriptor is armed only by fi_cq_sread, and never by fi_trywait. So the timer does the waking.
//   - It aborts the process for an error that belongs to no operation, unless the endpoint has an event queue.
//   - A signal needs no receive, so only the size of the peer's ring keeps the completion queue from overflowing.
//   - If it may call CUDA, it sets SYNC_MEMOPS on memory at first use, and fails the operation if that is refused, as it is
//     for memory from cuMemMap.
//   - What the NIC cannot do is done in software, which follows a wild pointer if the key has been closed.

// efaCompletions has room for a ring that is full of the smallest records.
const efaCompletions = 1 << 14

func isEFA(provider string) bool { return core(provider) == "efa" }

// findEmulated asks an endpoint which of a peer's operations software would serve.
func (d *device) findEmulated() error {
	q, err := d.NewQueue(nil)
	if err != nil {
		return err
	}
	endpoint := q.(*queue).endpoint
	if endpoint.emulates(fiOptEFAEmulatedRead) {
		d.attrs.Irrevocable |= nic.RemoteRead
	}
	if endpoint.emulates(fiOptEFAEmulatedWrite) {
		d.attrs.Irrevocable |= nic.RemoteWrite
	}
	return q.Close()
}

// emulates is true before libfabric 1.18, which lacks the options, and by default leaves both to software.
func (e *fidEP) emulates(option int) bool {
	emulated, size := true, uintptr(1)
	call(e.ops.getopt, address(e), fiOptEndpoint, uintptr(option), uintptr(unsafe.Pointer(&emulated)), uintptr(unsafe.Pointer(&size)))
	return emulated
}

// forbidCUDACalls ignores a refusal, which comes without CUDA, without GPUDirect RDMA, and before libfabric 1.18.
func (e *fidEP) forbidCUDACalls() {
	permitted := false
	call(e.ops.setopt, address(e), fiOptEndpoint, fiOptCUDAAPIPermitted, uintptr(unsafe.Pointer(&permitted)), 1)
}

func (q *queue) openEQ() (err error) {
	fabric := q.device.fabric
	q.eq, err = create[fidEQ]("fi_eq_open", fabric.ops.eqOpen, &fabric.fid, &eqAttr{waitObj: fiWaitNone})
	if err != nil {
		return err
	}
	return q.endpoint.bind(&q.eq.fid, 0)
}

// pollEQ returns the error that the event queue holds, if there is one.
func (q *queue) pollEQ() error {
	if q.eq == nil || q.call(q.eq.ops.readerr, address(q.eq), address(&q.eqEntry), 0) < 0 {
		return nil
	}
	e := &q.eqEntry
	return q.fail(fmt.Errorf("the endpoint failed: %w (the provider's error %d)", errno(max(e.err, -e.err)), e.provErrno))
}
