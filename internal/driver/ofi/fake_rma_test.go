package ofi

import (
	"slices"
	"unsafe"
)

type fakeEP struct {
	fidEP
	noCUDA  bool
	av      *fakeAV
	cq      *fakeCQ
	eq      *fakeEQ
	enabled bool
	held    []fakeOp // for as long as more are promised
	started []fakeOp
}

type fakeCQ struct {
	fidCQ
	endpoint *fakeEP
	entries  []cqEntry
	failed   bool
}

type fakeOp struct {
	write   bool
	flags   uint64
	pieces  []iovec
	target  rmaIov
	context uintptr
	data    uint64
	stamp   context2
}

func (mr *fakeMR) allows(e *fakeEP, piece iovec, right uint64) bool {
	return mr.key != fiNotAvailable && (mr.endpoint == nil || mr.endpoint == e) && mr.access&right != 0 &&
		piece.iovBase >= mr.iovBase && piece.iovBase+piece.iovLen <= mr.iovBase+mr.iovLen
}

func (d *fakeProvider) start(args [6]uintptr, write bool) int {
	e, message := pointer[fakeEP](args[0]), pointer[msgRMA](args[1])
	op := fakeOp{
		write: write, flags: uint64(args[2]), pieces: slices.Clone(unsafe.Slice(message.msgIov, message.iovCount)),
		target: *message.rmaIov, context: message.context, data: message.data,
	}
	d.must(message.addr == fakePeer && message.rmaIovCount == 1, "an operation names its peer and its target")
	d.must(len(op.pieces) <= fakeSegments && op.target.len <= fakeMessage, "an operation is within the limits")
	d.must(len(e.held)+len(e.started) < fakeDepth, "a queue holds only so many")
	d.must(!write || op.flags&fiDeliveryComplete != 0, "delivery is promised only on request")
	d.must(d.name != "efa" || len(op.pieces) == 1, "EFA may refuse an operation of which it has started some segments")
	d.must(d.name != "efa" || op.flags&fiMore == 0, "EFA may never start what it has held back")
	right, total := uint64(fiRead), uintptr(0)
	if write {
		right = fiWrite
	}
	for i, descriptor := range unsafe.Slice(message.desc, message.iovCount) {
		mr, _ := d.live[descriptor].(*fakeMR)
		d.must(d.mrMode&fiMRLocal == 0 || mr != nil && mr.allows(e, op.pieces[i], right), "each piece has its descriptor")
		total += op.pieces[i].iovLen
	}
	d.must(total == op.target.len, "both sides are of one size")

	d.starts++
	refused := d.unreachable || d.starts%61 == 1
	if !refused {
		for i := range op.stamp {
			op.stamp[i] = uintptr(d.starts)
		}
		*pointer[context2](op.context), e.held = op.stamp, append(e.held, op)
	}
	if refused || op.flags&fiMore == 0 {
		e.started, e.held = append(e.started, e.held...), nil
	}
	if refused {
		return -int(errAgain)
	}
	return 0
}

// perform reports whether the target allowed the operation.
func (d *fakeProvider) perform(op fakeOp, target *fakeEP) bool {
	right, far := uint64(fiRemoteRead), iovec{uintptr(op.target.addr), op.target.len}
	if op.write {
		right = fiRemoteWrite
	}
	all := d.registrations()
	found := slices.IndexFunc(all, func(mr *fakeMR) bool { return mr.key == op.target.key })
	if found >= 0 && d.mrMode&fiMRVirtAddr == 0 {
		far.iovBase += all[found].iovBase
	}
	if found < 0 || target == nil || !all[found].allows(target, far, right) {
		return false
	}
	there := unsafe.Slice(pointer[byte](far.iovBase), far.iovLen)
	for _, piece := range op.pieces {
		if here := unsafe.Slice(pointer[byte](piece.iovBase), piece.iovLen); op.write {
			copy(there, here)
		} else {
			copy(here, there)
		}
		there = there[piece.iovLen:]
	}
	if op.flags&fiRemoteCQData != 0 {
		target.cq.entries = append(target.cq.entries, cqEntry{flags: fiRemoteWrite | fiRemoteCQData, data: op.data})
	}
	return true
}

func (d *fakeProvider) read(args [6]uintptr) int {
	cq := pointer[fakeCQ](args[0])
	e := cq.endpoint
	d.must(len(e.held) == 0, "more operations follow at once on a promise of more")
	target, _ := d.live[e.av.peer].(*fakeEP)
	for range min(len(e.started), 5) {
		op := e.started[len(e.started)-1]
		e.started = e.started[:len(e.started)-1]
		d.must(*pointer[context2](op.context) == op.stamp, "a context is the provider's until the completion")
		cq.failed = cq.failed || !d.perform(op, target)
		if !cq.failed {
			cq.entries = append(cq.entries, cqEntry{opContext: op.context, flags: op.flags & fiRemoteCQData})
		}
	}
	n := copy(unsafe.Slice(pointer[cqEntry](args[1]), args[2]), cq.entries)
	cq.entries = cq.entries[n:]
	switch {
	case n > 0:
		return n
	case cq.failed:
		return -int(errAvail)
	}
	return -int(errAgain)
}

func (d *fakeProvider) readerr(args [6]uintptr) int {
	*pointer[cqErrEntry](args[1]) = cqErrEntry{err: int32(-denied)}
	return 1
}
