package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/race"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestACopyOfTooManyPiecesIsRefused(t *testing.T) {
	const limit = 1 << 28
	p := newPair(t, ferry.Config{})
	remote, local := p.Remote(make([]byte, 2)), p.Local(make([]byte, 2))
	Check(t, Must(p.Initiator.Prepare(remote.Strided(0, 1, 0, limit), local.Strided(0, 1, 0, limit))).Close())
	many, few := remote.Strided(0, 1, 0, limit+2), local.Strided(0, 2, 0, limit/2+1)
	WantError(t, p.Copy(many, few), ferry.ErrLimit, "268435458 pieces", "268435456")
	WantError(t, ErrOf(p.Initiator.Prepare(few, many)), ferry.ErrLimit)
	Must(p.Initiator.Share(local.Strided(0, 1, 0, 1<<40), ferry.ShareOptions{Access: ferry.Read})) // a pool may be larger
}

func TestAFloodOfMessagesToAnIdleReceiverWaitsInBoundedMemory(t *testing.T) {
	if !Aside(t) {
		return
	}
	const fits, inFlight = 2 * (4<<20 + 256) / (256 + 8), 32
	total := 1_000_000
	if race.Enabled {
		total = fits + 2000
	}
	const timeout = 2 * time.Second
	p := newPair(t, ferry.Config{PeerTimeout: timeout})
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	Check(t, p.Peer.Notify(p.Ctx, nil))
	Must(p.Owner.NextNotification(p.Ctx))
	heapBefore := liveHeap()
	var sent atomic.Int64
	flood := Begin(func() (err error) {
		requests := make([]*ferry.Request, inFlight)
		for i := range requests {
			requests[i] = Must(p.Initiator.Prepare(remote.Range(0, 0), local.Range(0, 0)))
		}
		for i := 0; i < total && err == nil; i++ {
			request := requests[i%inFlight]
			err = errors.Join(request.Wait(), request.Start(t.Context(), ferry.CopyOptions{Notify: binary.LittleEndian.AppendUint64(nil, uint64(i))}))
			sent.Add(1)
		}
		return err
	})
	Eventually(t, "the queue to fill", func() bool { return sent.Load() >= fits })

	// For longer than the peers would bear silence, nothing more gets in, and all else goes on.
	ctx, cancel := context.WithTimeout(p.Ctx, timeout+timeout/2)
	defer cancel()
	WantError(t, p.Peer.Notify(ctx, []byte("cancelled")), context.DeadlineExceeded, "waiting for room in the peer's queue of notifications")
	Check(t, p.Copy(remote.All(), local.All()))
	if grown := liveHeap() - heapBefore; sent.Load() > fits+inFlight || grown > 8<<20 {
		t.Fatalf("%d messages have been taken, and the heap has grown by %d bytes", sent.Load(), grown)
	}

	for i := range uint64(total) {
		if got := binary.LittleEndian.Uint64(Must(p.Owner.NextNotification(p.Ctx)).Data); got != i {
			t.Fatalf("message %d came in place of %d", got, i)
		}
	}
	Check(t, <-flood)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
