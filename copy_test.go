package ferry_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

func TestScatteredBlocksArriveInPlace(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, shape := range []struct{ block, count int }{
			{1, 1}, {8, 1}, {1, 3000}, {77, 5000}, {256, 6000}, {4096, 1}, {4096, 700}, {32<<10 + 1, 70}, {1 << 20, 3},
		} {
			block, pool := shape.block, 2*shape.count
			theirs, mine := Noise(1, block*pool), Noise(2, block*pool)
			remote, local := p.remote(theirs).Blocks(int64(block)), p.local(mine).Blocks(int64(block))
			for _, write := range []bool{true, false} {
				dst, src, to, from := local, remote, mine, theirs
				if write {
					dst, src, to, from = remote, local, theirs, mine
				}
				dstPicks, srcPicks := random.Perm(pool)[:shape.count], random.Perm(pool)[:shape.count]
				want := bytes.Clone(to)
				for i := range dstPicks {
					copy(want[dstPicks[i]*block:][:block], from[srcPicks[i]*block:])
				}
				request := p.start(dst.Pick(dstPicks), src.Pick(srcPicks), noOptions)
				Check(t, request.Wait())
				WantBytes(t, to, want)
				if stats := request.Stats(); stats.Path != p.path || stats.Bytes != int64(block*shape.count) || stats.Duration <= 0 {
					t.Fatalf("%+v after %d blocks of %d on %s", stats, shape.count, block, p.path)
				}
			}
		}
	})
}

func TestPiecesNeedNotLineUp(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		const rows, size = 3000, 3000 * 700
		source, middle, back := Noise(1, size), make([]byte, rows*1000), make([]byte, size+5)
		// The share is 700 bytes of every 1,000, and the initiator cuts it up differently again.
		_, remote := p.lend(Must(p.owner.Register(middle)).Strided(100, 700, 1000, rows))
		Check(t, p.copy(remote.Blocks(333), p.local(source).Blocks(4099)))
		want := make([]byte, len(middle))
		for row := range rows {
			copy(want[row*1000+100:][:700], source[row*700:])
		}
		WantBytes(t, middle, want)

		Check(t, p.copy(p.local(back).Range(3, size), remote.All()))
		WantBytes(t, back, append(append(make([]byte, 3), source...), 0, 0))
	})
}

func TestListsSpanManyRegionsAndShares(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		const regions, blocks, block = 300, 8, 512
		theirs, mine := Noise(1, regions*blocks*block), make([]byte, regions*blocks*block)
		var remote, local []ferry.List
		for i := range regions {
			remote = append(remote, p.remote(theirs[i*blocks*block:][:blocks*block]).Blocks(block))
			local = append(local, p.local(mine[i*blocks*block:][:blocks*block]).Blocks(block))
		}
		order := rand.New(rand.NewPCG(3, 4)).Perm(regions * blocks)
		Check(t, p.copy(ferry.Concat(local...).Pick(order), ferry.Concat(remote...).Pick(order)))
		WantBytes(t, mine, theirs)

		copy(mine, Noise(2, len(mine)))
		Check(t, p.copy(ferry.Concat(remote...).Pick(order), ferry.Concat(local...).Pick(order)))
		WantBytes(t, theirs, mine)
	})
}

func TestLocalCopy(t *testing.T) {
	agent, ctx := newAgent(t, "alone", ferry.Config{}), Context(t)
	for _, rows := range []int{1, 10, 5000} {
		source, dst := Noise(1, rows*600), Must(agent.Alloc(int64(rows*300)))
		var want []byte
		for row := range rows {
			want = append(want, source[row*600+7:][:300]...)
		}
		src := Must(agent.Register(source)).Strided(7, 300, 600, rows)
		Check(t, agent.Copy(ctx, dst.Blocks(4096), src, noOptions))
		WantBytes(t, dst.Bytes(), want)

		clear(dst.Bytes())
		request := Must(agent.Prepare(dst.All(), src))
		Check(t, request.Start(ctx, noOptions))
		Check(t, request.Wait())
		WantBytes(t, dst.Bytes(), want)
		if stats := request.Stats(); stats.Path != "local" || stats.Bytes != dst.Size() {
			t.Fatalf("%+v after %d bytes", stats, dst.Size())
		}
	}
}

func TestEmptyCopiesAreLegalAndStillNotify(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		Check(t, p.copy(ferry.List{}, ferry.Concat()))
		remote, nothing := p.remote(make([]byte, 64)), p.remote(nil)
		for i, empty := range []ferry.List{remote.Range(64, 0), remote.Blocks(8).Pick(nil), nothing.All(), nothing.Blocks(8)} {
			Check(t, p.copy(Must(p.initiator.Alloc(0)).All(), empty))
			Check(t, p.initiator.Copy(p.ctx, empty, ferry.List{}, ferry.CopyOptions{Notify: fmt.Append(nil, i)}))
			p.wantNotification(fmt.Sprint(i))
		}
	})
}

func TestBadCopiesAreRefusedBeforeAnyByteMoves(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, p *pair) {
		theirs, mine := Filled(1, 100), Filled(2, 100)
		remote, local := p.remote(theirs), p.local(mine)
		closed, closedRemote := p.local(Filled(3, 50)), p.remote(theirs)
		prepared := Must(p.initiator.Prepare(remote.All(), ferry.Concat(local.Range(0, 50), closed.All())))
		Check(t, closed.Close())
		Check(t, closedRemote.Close())
		restricted := func(access ferry.Access) ferry.List {
			share := Must(p.owner.Share(Must(p.owner.Register(theirs)).All(), ferry.ShareOptions{Access: access}))
			return Must(p.peer.Open(p.ctx, share.Name())).All()
		}

		for _, c := range []struct {
			dst, src ferry.List
			kind     error
			cause    string
		}{
			{remote.Range(1, 100), local.All(), ferry.ErrRange, "100 bytes at offset 1"},
			{remote.All(), local.Blocks(10).Pick([]int{0, 10}), ferry.ErrRange, "index 10"},
			{remote.All(), local.Range(0, 99), ferry.ErrRange, "dst holds 100 bytes and src holds 99"},
			{remote.Range(0, 50), remote.Range(50, 50), ferry.ErrRange, "both remote"},
			{ferry.Concat(remote.Range(0, 50), local.Range(0, 50)), local.All(), ferry.ErrRange, "all be local"},
			{remote.All(), Must(p.owner.Register(mine)).All(), ferry.ErrRange, "another agent"},
			{remote.All(), ferry.Concat(local.Range(0, 50), closed.All()), ferry.ErrClosed, "src: closed: a region"},
			{closedRemote.All(), local.All(), ferry.ErrClosed, "dst: closed: a region"},
			{restricted(ferry.Read), local.All(), ferry.ErrDenied, `"owner" has not shared dst for writing`},
			{local.All(), restricted(ferry.Write), ferry.ErrDenied, `"owner" has not shared src for reading`},
		} {
			WantError(t, p.copy(c.dst, c.src), c.kind, c.cause)
			WantError(t, ErrOf(p.initiator.Prepare(c.dst, c.src)), c.kind, c.cause)
		}
		WantError(t, prepared.Start(p.ctx, noOptions), ferry.ErrClosed, `write to peer "owner"`)
		WantError(t, p.initiator.Copy(Cancelled(), remote.All(), local.All(), noOptions), Cancelled().Err())
		WantError(t, p.initiator.Copy(p.ctx, remote.All(), local.All(), ferry.CopyOptions{Notify: make([]byte, 4<<20+1)}), ferry.ErrLimit)
		WantError(t, p.initiator.Copy(p.ctx, local.All(), p.local(theirs).All(), ferry.CopyOptions{Notify: []byte{}}), ferry.ErrRange, "no peer")

		Check(t, p.peer.Notify(p.ctx, nil)) // anything that was sent has arrived by now
		WantBytes(t, theirs, Filled(1, 100))
		WantBytes(t, mine, Filled(2, 100))
	})
}

func TestManyGoroutinesCopyBothWaysAtOnce(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, p *pair) {
		reverse := &pair{t: t, ctx: p.ctx, owner: p.initiator, initiator: p.owner, peer: p.owner.Peers()[0]}
		var workers sync.WaitGroup
		for worker := range 12 {
			side := []*pair{p, reverse}[worker%2]
			size := []int{8, 3000, 200 << 10, 1500 << 10}[worker/2%4]
			out, back := Noise(byte(worker), size), make([]byte, size)
			remote, from, to := side.remote(make([]byte, size)), side.local(out), side.local(back)
			workers.Go(func() {
				for round := range 10 + (1<<20)/(size+5000) {
					out[round%size]++
					err := side.copy(remote.Blocks(1000), from.All())
					if err == nil {
						err = side.copy(to.Blocks(999), remote.All())
					}
					if err != nil || !bytes.Equal(back, out) {
						t.Errorf("worker %d, round %d: wrong bytes or error %v", worker, round, err)
						return
					}
				}
			})
		}
		workers.Wait()
	})
}

func TestMoreRequestsThanALaneHasTags(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		const count, block = 500, 20 << 10
		theirs, mine := Noise(1, count*block), make([]byte, count*block)
		remote, local := p.remote(theirs).Blocks(block), p.local(mine).Blocks(block)
		var requests []*ferry.Request
		for i := range count {
			requests = append(requests, p.start(local.Slice(i, i+1), remote.Slice(i, i+1), noOptions))
		}
		for _, request := range requests {
			Check(t, request.Wait())
		}
		WantBytes(t, mine, theirs)
	})
}
