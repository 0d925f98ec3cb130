package ucp

import (
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

var errRefused = errors.New("the peer refused an operation: its key has been revoked, or does not allow it")

// A target serves the peer's commands and signals, in their order.
type target struct {
	serving     requests
	signalsFrom uint64 // the key of the memory that signals go to
	// refused says that the peer has been told to fail its queue. Nothing more is served.
	refused bool

	// probed describes the latest message. If hasCommand is set it is a command, which arrives in the inbox by the request
	// that is receiving.
	probed     tagInfo
	hasCommand bool
	receiving  uintptr
	inbox      command
}

func (q *queue) serve() {
	const remove = 1
	for q.err == nil && !q.refused && q.serving.room() >= maxPlaces {
		if q.hasCommand {
			if !q.finished(q.receiving) {
				return
			}
			q.hasCommand, q.receiving = false, 0
			q.obey(q.probed.senderTag, q.inbox[:q.probed.length])
			continue
		}
		message := q.call(lib.probe, q.worker, tagProbed, tagProbed, remove, uintptr(unsafe.Pointer(&q.probed)))
		switch tag, size := q.probed.senderTag, q.probed.length; {
		case message == 0:
			return
		case tag&tagSignal == tagSignal && size <= math.MaxUint32:
			into, ok := q.device.remoteSpan(nic.Target{Key: q.signalsFrom, Address: tag >> 32 & maxSignalOffset}, uint32(size), nic.RemoteWrite)
			if !ok {
				q.refuse()
				return
			}
			q.serving.add(q.receiveProbed(message, into), into)
			q.serving.then(reportSignal, uint32(tag))
		case tag == tagRefused:
			_ = q.fail(errRefused)
		case tag < tagRefused && size > 0 && size <= uintptr(len(q.inbox)) && size%placeSize == 0:
			q.hasCommand, q.receiving = true, q.receiveProbed(message, q.inbox.span(int(size)))
		default:
			_ = q.fail(errs.New(errs.ErrProtocol, "the peer sent %d bytes with the tag %#x", size, tag))
		}
	}
}

func (q *queue) obey(tag uint64, places []byte) {
	if tag == tagSignalsKey {
		q.signalsFrom = le.Uint64(places)
		return
	}
	write, access := tag == tagWrite, nic.RemoteRead
	if write {
		access = nic.RemoteWrite
	}
	for place := range slices.Chunk(places, placeSize) {
		s, ok := q.device.remoteSpan(nic.Target{Key: le.Uint64(place), Address: le.Uint64(place[8:])}, le.Uint32(place[16:]), access)
		switch {
		case !ok:
			q.refuse()
			return
		case write:
			q.serving.add(q.receive(tagWritten, s), s)
		default:
			q.serving.add(q.send(tagRead, s), s)
		}
	}
	if write {
		q.serving.then(acknowledge, 0)
	}
}

func (q *queue) refuse() {
	q.refused = true
	q.tell(tagRefused)
}
