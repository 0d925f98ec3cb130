// Package self is the link from an agent to itself. What its lane sends, it receives.
package self

import (
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/transport"
)

const chunk = 128 << 10

// New returns a link of one lane, with room for one frame.
func New() *transport.Link {
	return &transport.Link{
		Lanes:      []transport.Lane{new(lane)},
		Attributes: transport.Attributes{Path: "local", SmallChunk: chunk, Chunk: chunk, MaxInFlight: chunk},
	}
}

type lane struct {
	copier     memcopy.Copier
	head, body []byte
	arrived    bool   // the frame is waiting for Next
	unread     []byte // what Read has yet to take of its body
	refused    bool   // the latest CanSend said no
}

func (l *lane) empty() bool { return !l.arrived && len(l.unread) == 0 }

func (l *lane) Sleep(bool) bool { return l.empty() && !l.refused }

func (l *lane) CanSend(int) bool {
	l.refused = !l.empty()
	return !l.refused
}

func (l *lane) Send(f *transport.Frame) error {
	l.head = append(l.head[:0], f.Head...)
	if cap(l.body) < f.Size {
		l.body = make([]byte, f.Size)
	}
	if err := l.copier.Gather(l.body[:f.Size], f.Body, memcopy.Cached); err != nil {
		return err
	}
	l.unread, l.arrived = l.body[:f.Size], true
	return nil
}

func (l *lane) Next() ([]byte, int, error) {
	if !l.arrived {
		return nil, 0, nil
	}
	l.arrived = false
	return l.head, len(l.unread), nil
}

func (l *lane) Read(into [][]byte, size int, mode memcopy.Mode) (int, error) {
	err := l.copier.Scatter(into, l.unread[:size], mode)
	l.unread = l.unread[size:]
	return size, err
}

func (l *lane) Trim() {
	if l.empty() {
		*l = lane{refused: l.refused}
	}
}

// The engine that sends is the one that receives, so there is nobody to wake or to hand over to.

func (*lane) OnReady(func()) {}
func (*lane) Awake()         {}
func (*lane) Flush()         {}
func (*lane) Close()         {}
