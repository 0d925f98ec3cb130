package bootstrap

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// outboxSize is more than can be waiting for a rank that reads each round before it reports for the next.
const outboxSize = 8

// A clientConn is the server's end of a connection. Its outbox keeps a slow
// rank from holding up the others.
type clientConn struct {
	connection
	outbox chan []byte // closed after the outcome
}

func (client *clientConn) send(updates []byte) {
	select {
	case client.outbox <- updates:
	default:
		client.abort()
	}
}

// serve runs a connection until the rank closes it. Closing first could reset
// the connection, and lose the outcome.
func (s *server) serve(link connection, rank int) *clientConn {
	client := &clientConn{link, make(chan []byte, outboxSize)}
	s.tasks.Go(func() {
		for updates := range client.outbox {
			_, _ = client.Write(updates) // the reader sees a failure too, after the rank's last report
		}
		_ = client.SetReadDeadline(time.Now().Add(grace))
	})
	s.tasks.Go(func() {
		defer client.abort()
		defer context.AfterFunc(s.ctx, func() { _ = client.SetDeadline(time.Now().Add(grace)) })()
		for {
			r, err := wire.Receive[report](client)
			s.handle(rank, r, err)
			if err != nil {
				return
			}
		}
	})
	return client
}
