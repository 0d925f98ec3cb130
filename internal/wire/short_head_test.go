package wire

import (
	"math"
	"testing"
)

func shortHeadOf(m *Message) (h ShortHead) {
	encoded := m.Append(m.Header().Append(nil))
	for i := range h {
		h[i] = le.Uint64(encoded[8*i:])
	}
	return h
}

func TestAShortHeadIsTheHeadOfAnEagerMessage(t *testing.T) {
	for class := range Classes {
		m := Message{
			Kind: MessageEager, Class: class, Comm: 1<<63 + 5, Tag: math.MaxInt32, Seen: 1<<31 + 4,
			Counts: Counts{Freed: [Classes]uint32{1<<31 + 1, 1<<31 + 2}, Acked: 1<<31 + 3},
		}
		var h ShortHead
		h.SetEager(m.Class, m.Comm, m.Tag, &m.Counts, m.Seen)
		var counts Counts
		h.ReadCounts(&counts)
		if h != shortHeadOf(&m) || !h.IsEager() || h.Class() != class || h.Comm() != m.Comm || h.Tag() != m.Tag || counts != m.Counts {
			t.Errorf("%+v has become %x", m, h)
		}
	}
	for _, m := range []Message{{Kind: MessageCounts}, {Kind: MessageEager, Class: Classes}, {Kind: MessageEager, Tag: math.MaxInt32 + 1}} {
		if h := shortHeadOf(&m); h.IsEager() {
			t.Errorf("%+v passes for a valid eager message", m)
		}
	}
}
