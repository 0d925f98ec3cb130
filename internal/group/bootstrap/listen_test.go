package bootstrap

import (
	"io"
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func dialRoot(t *testing.T, config Config) net.Conn {
	raw := Must(net.Dial(config.network(), config.Root))
	t.Cleanup(func() { raw.Close() })
	return raw
}

// sendHello gets as far as a rank's first message, and returns the answer's
// error.
func sendHello(t *testing.T, config Config, a hello) (net.Conn, error) {
	conn := Must(handshake.Dial(Context(t), dialRoot(t, config), handshake.Policy{}, config.credential()))
	Check(t, wire.Send(conn, a))
	return conn, ErrOf(wire.Receive[update](conn))
}

func TestUnauthenticatedClientsHoldNobodyUp(t *testing.T) {
	configs := overTCP(ranks(t, 2))
	root := open(t.Context(), t, configs[0])
	oldest := dialRoot(t, configs[0])
	for range 2 + spareHandshakes {
		Must(dialRoot(t, configs[0]).Read(make([]byte, 1)))
	}
	Check(t, Await(t, Begin(func() error { return ErrOf(io.ReadAll(oldest)) }), "the oldest client to be dropped"))
	Must(io.WriteString(dialRoot(t, configs[0]), "GET / HTTP/1.1\r\n\r\n"))
	WantError(t, ErrOf(sendHello(t, configs[0], hello{Version: version + 1, Rank: 1, Size: 2})), nil, "version 2")
	WantError(t, ErrOf(sendHello(t, configs[0], hello{Version: version, Rank: -1, Size: 2})), nil, "rank -1")

	m := open(t.Context(), t, configs[1])
	agreed := Begin(func() error { return ErrOf(m.Agree(nil, nil)) })
	Check(t, ErrOf(root.Agree(nil, nil)))
	Check(t, Await(t, agreed, "rank 1"))
	Check(t, Await(t, Begin(root.Close), "rank 0"))
}

func TestARankThatBreaksTheRulesIsNamed(t *testing.T) {
	t.Parallel()
	for _, reports := range [][]report{{{}, {}}, {{Contribution: make([]byte, MaxContribution+1)}}} {
		configs := ranks(t, 2)
		root := open(t.Context(), t, configs[0])
		conn := Must(sendHello(t, configs[1], hello{Version: version, Rank: 1, Size: 2}))
		for _, r := range reports {
			Check(t, wire.Send(conn, r))
		}
		Await(t, root.Context().Done(), "the outcome")
		WantError(t, ErrOf(root.Agree(nil, nil)), errs.ErrProtocol, "rank 1")
		Check(t, Await(t, Begin(root.Close), "rank 0 to leave a rank that never disconnects"))
	}
}
