package engine

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAnAgentCanDialWithoutListeningAndListenLater(t *testing.T) {
	server := newAgent(t)
	late := newAgentWith(t, func(c *Config) { c.Listen = NoListen })
	if late.Addr() != "" || late.Ticket() != "" {
		t.Fatalf("it listens on %s", late.Addr())
	}
	Must(late.Connect(Context(t), server.Ticket()))

	WantError(t, late.Listen(server.Addr()), nil, "address already in use")
	Check(t, late.Listen("127.0.0.1:0"))
	ticket := late.Ticket()
	Check(t, late.Listen("127.0.0.1:0"))
	Must(newAgent(t).Connect(Context(t), ticket))
	Check(t, late.Close())
	WantError(t, late.Listen("127.0.0.1:0"), errs.ErrClosed)
}
