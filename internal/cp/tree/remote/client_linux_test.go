package remote

import (
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestABatchIsOpenedInOneRoundTrip(t *testing.T) {
	ticket, _ := serve(t, treetest.Write(t, treetest.Files{"f": "f"}))
	const roundTrip = 10 * time.Millisecond
	line := fault.NewDelayLine(t, Must(wire.ParseTicket(ticket)).Addresses[0], roundTrip, 0)
	ctx, agent := Context(t), Closing(t, Must(ferry.NewAgent("client", ferry.Config{Transports: []ferry.Transport{ferry.TCP()}})))
	client := Must(NewDialer(agent).Greet(ctx, Must(agent.Connect(ctx, line.Reroute(ticket)))))
	if client.RoundTrip() < roundTrip || client.MaxOpen() != tree.MaxOpen {
		t.Errorf("the round trip is taken for %v, and the server for one that opens %d files", client.RoundTrip(), client.MaxOpen())
	}
	Eventually(t, "a count that no heartbeat has added to", func() bool {
		before := line.RoundTrips()
		finish := Must(client.Open(ctx, []tree.Entry{{Path: "f"}}))
		defer func() { Check(t, finish(ctx)) }()
		return line.RoundTrips() == before+1
	})
}
