package engine

import (
	"errors"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// BenchmarkCostOfCounting sets what both agents do to count an 8-byte write on shared memory beside the
// whole write, by turns.
func BenchmarkCostOfCounting(b *testing.B) {
	batch := 10_000
	if testing.Short() {
		batch = 10
	}
	ctx, initiator, owner := b.Context(), newAgent(b, shm.Transport{}), newAgent(b, shm.Transport{})
	eightBytes := func(a *Agent) *list.List { return list.Range(Must(a.Alloc(8)).Region, 0, 8) }
	share := Must(owner.Share(eightBytes(owner), ShareOptions{Writable: true}))
	peer := Must(initiator.Connect(ctx, owner.Ticket()))
	if peer.Path() != "shm" {
		Lacks(b, "shared memory", peer.Fallback())
	}
	write := Must(initiator.Prepare(list.Range(Must(peer.Open(ctx, share.Name())).Region, 0, 8), eightBytes(initiator)))
	serving, answered := owner.Peers()[0].currentLink().first, new(answer)

	var writing, counting time.Duration
	for b.Loop() {
		began := time.Now()
		for range batch {
			if err := errors.Join(write.Start(ctx, nil), write.Wait()); err != nil {
				b.Fatal(err)
			}
		}
		writing += time.Since(began)

		write.lockPeer() // as it is when a transfer ends
		began = time.Now()
		for range batch {
			write.count()
			answered.op = servedOp{wire.OpWrite, 8}
			serving.responder.count(answered)
		}
		counting += time.Since(began)
		write.unlockPeer()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(writing)/float64(b.N*batch), "ns/write")
	b.ReportMetric(float64(counting)/float64(b.N*batch), "ns/count")
	b.ReportMetric(100*float64(counting)/float64(writing), "%counting")
}
