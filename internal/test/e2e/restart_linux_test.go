package e2e

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Each instance has the same name, port and share name, and is killed in the middle of a read and a write.
func TestAPeerIsKilledAndRestartedAHundredTimesUnderLoad(t *testing.T) {
	const size = 1 << 20
	launcher := harnessOf(ferry.Config{}).Launcher(t)
	agents := []*ferry.Agent{newAgent(t, "default", ferry.Config{}), newAgent(t, "tcp", tcpOnly())}
	_, address := reservePort(t)
	var stale []*ferry.Request
	for instance := range byte(100) {
		helper := launcher.Start(t, launcher.Command(t), address)
		helper.Share("pool", instance, size)
		p := conformance.Connect(t, agents[instance%2], helper.Ticket)
		for _, request := range stale[max(len(stale)-8, 0):] {
			WantError(t, request.Start(p.Ctx, noOptions), ferry.ErrPeerLost)
		}
		pool, mine := Must(p.Peer.Open(p.Ctx, "pool")), Must(p.Initiator.Alloc(size))
		Check(t, p.Copy(mine.All(), pool.All()))
		WantBytes(t, mine.Bytes(), Noise(instance, size))

		local, remote := conformance.Endless(mine), conformance.Endless(pool)
		load := []*ferry.Request{p.Start(local, remote, ""), p.Start(remote, local, "")}
		Check(t, helper.Kill())
		for _, request := range load {
			WantError(t, request.Wait(), ferry.ErrPeerLost)
		}
		Await(t, p.Peer.Done(), "the peer to be lost")
		stale = append(stale, load...)
	}
}
