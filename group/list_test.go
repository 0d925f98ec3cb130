package group

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
)

// contentOf reads a list through a plain copy.
func contentOf(t *testing.T, agent *ferry.Agent, l ferry.List) []byte {
	content := make([]byte, l.Size())
	Check(t, agent.Copy(Context(t), Must(agent.Register(content)).All(), l, ferry.CopyOptions{}))
	return content
}

func inFile(t *testing.T, agent *ferry.Agent, content []byte) *ferry.Region {
	path := TempFile(t, "content", content)
	return Must(agent.Attach(Must(file.Open(path, file.Options{Write: true}))))
}

func TestListsOfMemoryAndFilesGoIntoEachOther(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, agent, ctx := s.join(t, 2), newAgent(t), Context(t)
		shuffled := func(r *ferry.Region, block int64) ferry.List {
			return r.Blocks(block).Pick(rand.Perm(r.Blocks(block).Len()))
		}
		layouts := []func(content []byte) ferry.List{
			func(content []byte) ferry.List { return shuffled(Must(agent.Register(content)), 37) },
			func(content []byte) ferry.List { return shuffled(Must(agent.Register(content)), 4096) },
			func(content []byte) ferry.List {
				half := len(content) / 2
				return ferry.Concat(shuffled(inFile(t, agent, content[:half]), 50_000), Must(agent.Register(content[half:])).All())
			},
		}
		for _, size := range []int{small, 1<<20 + 5} {
			for _, from := range layouts {
				for _, into := range layouts {
					src, dst := from(Noise(1, size)), into(make([]byte, size+9))
					send := Must(ranks[0].StartSend(ctx, 1, 0, List(src)))
					Must(ranks[1].Recv(ctx, 0, 0, List(dst)))
					Must(send.Wait())
					WantBytes(t, contentOf(t, agent, dst), append(contentOf(t, agent, src), make([]byte, 9)...))
				}
			}
		}
	})
}

// A blockingStore is a store whose calls wait for the test.
type blockingStore struct {
	entered chan struct{}
	result  chan error
}

func (g blockingStore) ReadAt(b []byte, _ int64) (int, error) {
	g.entered <- struct{}{}
	if err := <-g.result; err != nil {
		return 0, err
	}
	return len(b), nil
}
func (g blockingStore) WriteAt(b []byte, off int64) (int, error) { return g.ReadAt(b, off) }
func (blockingStore) Size() int64                                { return small }
func (blockingStore) Close() error                               { return nil }

func TestASlowStoreHoldsUpOnlyItsOwnMessageAndItsFailureReachesBothEnds(t *testing.T) {
	ranks, ctx, cause := overShm.join(t, 2), Context(t), errors.New("the disk is on fire")
	store := blockingStore{make(chan struct{}), make(chan error)}
	stored := List(Must(newAgent(t).Attach(store)).All())
	send, receive := Must(ranks[0].StartSend(ctx, 1, 0, stored)), Must(ranks[1].StartRecv(ctx, 0, 0, Slice(make([]byte, small))))
	Await(t, store.entered, "the read")
	run(t, ranks, func(ctx context.Context, g *Group) error { return everyCollective(ctx, g, []int{1, 50_000}) })
	store.result <- cause
	WantError(t, ErrOf(send.Wait()), cause)
	WantError(t, ErrOf(receive.Wait()), ferry.ErrRevoked, "rank 0 has withdrawn", cause.Error())

	receive = Must(ranks[1].StartRecv(ctx, 0, 0, stored))
	Check(t, ranks[0].Send(ctx, 1, 0, Slice(make([]byte, small))))
	Await(t, store.entered, "the write")
	closed, left := Begin(receive.Close), Begin(ranks[1].Close)
	WantPending(t, closed, "closing a request whose store is being written")
	WantPending(t, left, "closing its group")
	store.result <- nil
	Check(t, errors.Join(Await(t, closed, "closing"), Await(t, left, "leaving")))
}

type readOnly struct{ *bytes.Reader }

func (readOnly) Close() error { return nil }

func TestListsThatCannotBeUsedAreRefused(t *testing.T) {
	g, agent, ctx := overShm.join(t, 1)[0], newAgent(t), Context(t)
	region := Must(agent.Alloc(small))
	share := Must(agent.Share(region.All(), ferry.ShareOptions{Access: ferry.Read}))
	remote := Must(Must(agent.Connect(ctx, agent.Ticket())).Open(ctx, share.Name()))
	WantError(t, g.Send(ctx, 0, 0, List(remote.All())), ferry.ErrRange, "a peer's region")
	WantError(t, ErrOf(g.Recv(ctx, 0, 0, List(Must(agent.Attach(readOnly{bytes.NewReader(nil)})).All()))), ferry.ErrDenied)
	Check(t, region.Close())
	WantError(t, g.Send(ctx, 0, 0, List(region.All())), ferry.ErrClosed, "a region has been closed")
}

// Alloc's memory is unmapped when its region closes, so a late touch would be a crash.
func TestARegionMayBeClosedUnderAMessage(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, agent, ctx := s.join(t, 2), newAgent(t), Context(t)
		for round := range 32 {
			region, plain := Must(agent.Alloc(large)), Slice(make([]byte, large))
			buffers := []Buffer{List(region.Blocks(4096)), plain}
			if round&1 == 0 {
				buffers[0] = Slice(region.Bytes())
			}
			closer := round >> 1 & 1
			requests := []*Request{Must(ranks[0].PrepareSend(1, round, buffers[closer])), Must(ranks[1].PrepareRecv(0, round, buffers[1-closer]))}
			Check(t, requests[closer].Start(ctx))
			if round < 4 {
				Check(t, region.Close())
			}
			Check(t, requests[1-closer].Start(ctx))
			for range rand.N(100) {
				runtime.Gosched()
			}
			Check(t, region.Close())
			if _, err := requests[closer].Wait(); err != nil || round < 4 {
				WantError(t, err, ferry.ErrClosed, "a region has been closed")
			}
			WantError(t, requests[closer].Start(ctx), ferry.ErrClosed)
			Check(t, errors.Join(requests[0].Close(), requests[1].Close()))
		}
	})
}

func TestClosingARegionEndsTheCollectiveThatWaitsOnIt(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	region := Must(newAgent(t).Alloc(large))
	memory := region.Bytes()[5:]
	ended := Begin(func() error { return Broadcast(ctx, ranks[0], memory, 1) })
	Eventually(t, "the broadcast waits", func() bool { return GoroutinesIn("tagged.(*Op).park") > 0 })
	Check(t, region.Close())
	WantError(t, Await(t, ended, "the broadcast"), ferry.ErrClosed, "broadcast", "a region has been closed")
	WantError(t, Broadcast(ctx, ranks[1], make([]byte, large-5), 1), ferry.ErrRevoked, "rank 0", "a region has been closed")
}

func TestASmallMessageMayHaveMorePiecesThanASystemCallTakes(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		const pieces = 30_000
		ranks, agent, ctx := s.join(t, 2), newAgent(t), Context(t)
		src, dst := Must(agent.Register(Noise(1, 2*pieces))).Strided(0, 1, 2, pieces), Must(agent.Alloc(2*pieces)).Strided(1, 1, 2, pieces)
		Check(t, errors.Join(ranks[0].Send(ctx, 1, 0, List(src)), ErrOf(ranks[1].Recv(ctx, 0, 0, List(dst)))))
		WantBytes(t, contentOf(t, agent, dst), contentOf(t, agent, src))
	})
}
