package engine

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/conn"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
)

func TestAnOfferedAddressStaysPlainText(t *testing.T) {
	owner, dialer := newAgent(t, misleading{}), newAgent(t, shm.Transport{})
	peer := Must(dialer.Connect(Context(t), owner.Ticket()))
	for _, side := range []*Peer{peer, owner.Peers()[0]} {
		WantError(t, side.Fallback(), nil, "forged line")
		WantPlainText(t, side.Fallback())
	}

	// With nothing to fall back on, the reason is in Connect's error.
	dialer = newAgentWith(t, func(c *Config) { c.Transports = []transport.Transport{shm.Transport{}} })
	_, err := dialer.Connect(Context(t), owner.Ticket())
	WantError(t, err, conn.ErrNoTransport, "forged line")
	WantPlainText(t, err)
}

// A misleading transport adds words to the name of its own socket, so that it cannot be found.
type misleading struct{ shm.Transport }

type misleadingListener struct{ transport.Listener }

func (m misleading) Listen(s transport.Setup) (transport.Listener, error) {
	listener, err := m.Transport.Listen(s)
	return misleadingListener{listener}, err
}

func (l misleadingListener) Address() string { return l.Listener.Address() + terminalCommands }
