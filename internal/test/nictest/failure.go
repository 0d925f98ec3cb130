package nictest

import (
	"bytes"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A refusal is an operation that the target must not allow.
type refusal struct {
	write  bool
	access nic.Access
	shift  int  // of the operation, which is as long as the registration
	closed bool // the registration
}

func (r refusal) run(t *testing.T, a, b *end) {
	if r.closed && b.QueueBound {
		t.Skip("a registration outlives its queue on this device")
	}
	// The margins lie in the pages that are registered.
	const size, margin = 500, 100
	mine, theirs := Noise(1, size), Noise(2, size+2*margin)
	here, there := a.register(mine, 0, nic.LocalWrite), b.register(theirs, margin, r.access)
	allowed := b.register(mine, 0, nic.RemoteRead)
	a.complete(pieces(read, here, allowed, size)) // the connection itself works

	w := (&work{write: r.write}).add(there.target(r.shift), here.segment(0, size))
	if r.closed {
		Check(t, there.deregister())
	}
	a.until("the failure", func() bool { return a.post(w) && a.idle() || a.err != nil })
	if a.err == nil && r.write && !a.Delivers { // the failure may come to light only with the next read
		w = pieces(read, here, allowed, size)
		a.until("the failure", func() bool { return a.post(w) && a.idle() || a.err != nil })
	}
	WantError(t, a.err, nil)
	WantPlainText(t, a.err)
	a.pollAWhile()
	WantBytes(t, there.bytes, theirs)
	if bytes.Contains(here.bytes, theirs[2*margin:][:16]) {
		t.Fatal("the read failed, but brought the bytes")
	}
}

// closeInFlight closes the end whose memory is being filled, while the other goes on.
func closeInFlight(t *testing.T, a, b *end, write bool) {
	if !write && a.UnsafeReads != nil {
		t.Skip(a.UnsafeReads)
	}
	const size, count = 64 << 10, 32
	here, there := a.register(Filled(1, size*count), 0, nic.LocalWrite), b.register(Filled(2, size*count), 0, everything)
	closing, destination := a, here.bytes
	if write {
		closing, destination = b, there.bytes
	}
	a.complete((&work{write: write}).add(there.target(0), here.segment(0, size)))
	w := pieces(write, here, there, size)
	a.until("a start", func() bool { return a.post(w) || !a.idle() })
	closing.poll()
	closing.close()

	clear(destination)
	if write {
		a.post(pieces(write, here, there, size)) // in case the NIC was quick enough to finish
	}
	a.pollAWhile()
	WantBytes(t, destination, make([]byte, len(destination)))
}

func malformedAddress(t *testing.T, a, b *end) {
	good := b.queue.Address()
	if len(good) > nic.MaxAddress {
		t.Fatalf("an address has %d bytes", len(good))
	}
	for name, address := range map[string][]byte{
		"empty":     nil,
		"one byte":  good[:1],
		"cut short": good[:len(good)-1],
		"too long":  append(slices.Clone(good), Noise(1, 4096)...),
		"zeros":     make([]byte, len(good)),
		"ones":      Filled(0xff, len(good)),
	} {
		e := newEnd(t, a.device)
		err := e.queue.Connect(address)
		if err == nil {
			t.Fatalf("an address that is %s was accepted", name)
		}
		WantPlainText(t, err)
		e.close()
	}
}

func malformedKey(t *testing.T, a, b *end) {
	here, there := a.register(make([]byte, 8), 0, nic.LocalWrite), b.register(Noise(1, 8), 0, nic.RemoteRead)
	good := there.PackKey()
	for name, key := range map[string][]byte{
		"empty":     nil,
		"cut short": good[:len(good)-1],
		"too long":  append(slices.Clone(good), Noise(1, 4096)...),
	} {
		_, err := a.queue.ImportKey(key)
		if err == nil {
			t.Fatalf("a key that is %s was accepted", name)
		}
		WantPlainText(t, err)
	}
	a.complete(pieces(read, here, there, 8))
	WantBytes(t, here.bytes, there.bytes)
}
