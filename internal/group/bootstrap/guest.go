package bootstrap

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// outboxSize is more than can be waiting for a rank that reads each round before it reports for the next.
const outboxSize = 8

// A guest is the host's end of a line. Its outbox keeps a slow rank from holding up the others.
type guest struct {
	line
	outbox chan []byte // closed after the verdict
}

func (g *guest) tell(notices []byte) {
	select {
	case g.outbox <- notices:
	default:
		g.hangUp()
	}
}

// serve runs a line until the rank hangs up. To hang up first could reset the connection, and lose the verdict.
func (h *host) serve(l line, rank int) *guest {
	g := &guest{l, make(chan []byte, outboxSize)}
	h.tasks.Go(func() {
		for notices := range g.outbox {
			_, _ = g.Write(notices) // the reader sees a failure too, after the rank's last words
		}
		_ = g.SetReadDeadline(time.Now().Add(grace))
	})
	h.tasks.Go(func() {
		defer g.hangUp()
		defer context.AfterFunc(h.ctx, func() { _ = g.SetDeadline(time.Now().Add(grace)) })()
		for {
			r, err := wire.Receive[report](g)
			h.hear(rank, r, err)
			if err != nil {
				return
			}
		}
	})
	return g
}
