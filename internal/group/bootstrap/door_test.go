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

func call(t *testing.T, config Config) net.Conn {
	raw := Must(net.Dial(config.network(), config.Root))
	t.Cleanup(func() { raw.Close() })
	return raw
}

// arrive gets as far as a rank's first message, and returns the answer's error.
func arrive(t *testing.T, config Config, a arrival) (net.Conn, error) {
	conn := Must(handshake.Dial(Context(t), call(t, config), handshake.Policy{}, config.credential()))
	Check(t, wire.Send(conn, a))
	return conn, ErrOf(wire.Receive[notice](conn))
}

func TestStrangersHoldNobodyUp(t *testing.T) {
	configs := overTCP(ranks(t, 2))
	root := open(t.Context(), t, configs[0])
	oldest := call(t, configs[0])
	for range 2 + spareHandshakes {
		Must(call(t, configs[0]).Read(make([]byte, 1)))
	}
	Check(t, Await(t, Begin(func() error { return ErrOf(io.ReadAll(oldest)) }), "the oldest caller to be turned out"))
	Must(io.WriteString(call(t, configs[0]), "GET / HTTP/1.1\r\n\r\n"))
	WantError(t, ErrOf(arrive(t, configs[0], arrival{Version: version + 1, Rank: 1, Size: 2})), nil, "version 2")
	WantError(t, ErrOf(arrive(t, configs[0], arrival{Version: version, Rank: -1, Size: 2})), nil, "rank -1")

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
		conn := Must(arrive(t, configs[1], arrival{Version: version, Rank: 1, Size: 2}))
		for _, r := range reports {
			Check(t, wire.Send(conn, r))
		}
		Await(t, root.Context().Done(), "the verdict")
		WantError(t, ErrOf(root.Agree(nil, nil)), errs.ErrProtocol, "rank 1")
		Check(t, Await(t, Begin(root.Close), "rank 0 to leave a rank that never hangs up"))
	}
}
