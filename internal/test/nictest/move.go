package nictest

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// scattered moves operations of every number of segments, with gaps on both sides that must stay as they are.
func scattered(t *testing.T, a, b *end, write bool) {
	const size, operations, mostSegments = 1 << 20, 40, 20
	most, localAccess, remoteAccess := a.MaxReadSegments, nic.LocalWrite, nic.RemoteRead
	if write {
		most, localAccess, remoteAccess = a.MaxSegments, 0, nic.RemoteWrite
	}
	// Neighbouring segments lie in different registrations.
	wantHere, wantThere := [2][]byte{Noise(1, size), Noise(2, size)}, Noise(3, size)
	here := [2]buffer{a.register(wantHere[0], 0, localAccess), a.register(wantHere[1], 0, localAccess)}
	there := b.register(wantThere, 0, remoteAccess)

	w, near, far := &work{write: write}, size, 0
	for op := range operations {
		far += 5
		target, segments := there.target(far), make([]nic.Segment, 1+op%min(most, mostSegments))
		for i := range segments {
			length := 1 + (op*331+i*97)%1200
			near -= length + 3
			segments[i] = here[i%2].segment(near, length)
			if write {
				copy(wantThere[far:], wantHere[i%2][near:][:length])
			} else {
				copy(wantHere[i%2][near:], wantThere[far:][:length])
			}
			far += length
		}
		w.add(target, segments...)
	}
	a.complete(w)
	if write {
		a.deliver()
	}
	WantBytes(t, there.bytes, wantThere)
	WantBytes(t, here[0].bytes, wantHere[0])
	WantBytes(t, here[1].bytes, wantHere[1])
}

// flood is more operations than a driver's queue holds.
const flood = 5000

// pieces moves a whole buffer in operations of one size.
func pieces(write bool, here, there buffer, size int) *work {
	w := &work{write: write}
	for at := 0; at < len(here.bytes); at += size {
		w.add(there.target(at), here.segment(at, size))
	}
	return w
}

// thereAndBack writes content in pieces, and then reads it.
func thereAndBack(t *testing.T, a, b *end, size, count int, complete func(*work)) {
	content, blank := Noise(1, size*count), make([]byte, size*count)
	here, there := a.register(content, 0, nic.LocalWrite), b.register(blank, 0, everything)
	complete(pieces(write, here, there, size))
	clear(here.bytes) // the NIC has finished with it
	a.deliver()
	WantBytes(t, there.bytes, content)
	complete(pieces(read, here, there, size))
	WantBytes(t, here.bytes, content)
}

func moreThanTheQueueHolds(t *testing.T, a, b *end) {
	thereAndBack(t, a, b, 8, flood, a.complete)
	a.pollAWhile() // for a Done event too many
}

func wakesForRoom(t *testing.T, a, b *end) {
	thereAndBack(t, a, b, 8, flood, func(w *work) {
		a.sleepUntil(func() bool { return a.post(w) && a.idle() }, b.idle)
	})
}

func largestMessage(t *testing.T, a, b *end) {
	const affordable = 8 << 20
	thereAndBack(t, a, b, min(a.MaxMessage, b.MaxMessage, affordable), 1, a.complete)
}

// keyImportedTwice releases one import of a key, and uses the other. A peer may open a share twice.
func keyImportedTwice(t *testing.T, a, b *end) {
	here, there := a.register(make([]byte, 8), 0, nic.LocalWrite), b.register(Noise(1, 8), 0, nic.RemoteRead)
	a.queue.ReleaseKey(Must(a.queue.ImportKey(there.PackKey())))
	a.complete(pieces(read, here, there, 8))
	WantBytes(t, here.bytes, there.bytes)
}
