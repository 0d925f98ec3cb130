package conformance

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func scatteredBlocksArriveInPlace(t *testing.T, p *Pair) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, shape := range []struct{ block, count int }{
		{1, 1}, {8, 1}, {1, 3000}, {77, 2000}, {256, 4200}, {4096, 1}, {4096, 300}, {32<<10 + 1, 40}, {1 << 20, 2},
	} {
		block, pool := shape.block, 2*shape.count
		theirs, remote := p.shared(Noise(1, block*pool))
		mine, other := p.mine(Noise(2, block*pool)), p.mine(Noise(3, block*pool))
		for _, c := range []struct {
			dst, src *ferry.Region
			to, from buffer
		}{{remote, mine.Region, theirs, mine}, {mine.Region, remote, mine, theirs}, {other.Region, mine.Region, other, mine}} {
			dstPicks, srcPicks := random.Perm(pool)[:shape.count], random.Perm(pool)[:shape.count]
			want, from := c.to.content(), c.from.content()
			for i := range dstPicks {
				copy(want[dstPicks[i]*block:][:block], from[srcPicks[i]*block:])
			}
			request := p.Start(c.dst.Blocks(int64(block)).Pick(dstPicks), c.src.Blocks(int64(block)).Pick(srcPicks), "")
			Check(t, request.Wait())
			WantBytes(t, c.to.content(), want)
			if stats := request.Stats(); stats.Bytes != int64(block*shape.count) || stats.Duration <= 0 {
				t.Fatalf("%+v after %d blocks of %d", stats, shape.count, block)
			}
		}
	}
}

func piecesNeedNotLineUp(t *testing.T, p *Pair) {
	const rows, size = 2000, 2000 * 700
	source, middle, back := Noise(1, size), p.theirs(make([]byte, rows*1000)), p.mine(make([]byte, size+5))
	// The share is 700 bytes of every 1,000, and the initiator cuts it up differently again.
	_, remote := p.Share(middle.Strided(100, 700, 1000, rows))
	Check(t, p.Copy(remote.Blocks(333), p.mine(source).Blocks(4099)))
	want := make([]byte, middle.Size())
	for row := range rows {
		copy(want[row*1000+100:][:700], source[row*700:])
	}
	WantBytes(t, middle.content(), want)

	Check(t, p.Copy(back.Range(3, size), remote.All()))
	WantBytes(t, back.content(), slices.Concat(make([]byte, 3), source, make([]byte, 2)))
}

func listsSpanManyRegionsAndShares(t *testing.T, p *Pair) {
	const regions, blocks, block = 300, 4, 512
	var theirs, mine []buffer
	var remote, local []ferry.List
	content := Noise(1, regions*blocks*block)
	for part := range slices.Chunk(content, blocks*block) {
		shared, region := p.shared(part)
		own := p.mine(make([]byte, len(part)))
		theirs, mine = append(theirs, shared), append(mine, own)
		remote, local = append(remote, region.Blocks(block)), append(local, own.Blocks(block))
	}
	order := rand.New(rand.NewPCG(3, 4)).Perm(regions * blocks)
	Check(t, p.Copy(ferry.Concat(local...).Pick(order), ferry.Concat(remote...).Pick(order)))
	for i := range regions {
		WantBytes(t, mine[i].content(), content[i*blocks*block:][:blocks*block])
		mine[i].write(0, content[i:][:blocks*block])
	}
	Check(t, p.Copy(ferry.Concat(remote...).Pick(order), ferry.Concat(local...).Pick(order)))
	for i := range regions {
		WantBytes(t, theirs[i].content(), content[i:][:blocks*block])
	}
}

func emptyCopiesAreLegalAndStillNotify(t *testing.T, p *Pair) {
	Check(t, p.Copy(ferry.List{}, ferry.Concat()))
	remote, nothing := p.Remote(make([]byte, 64)), p.Remote(nil)
	for i, empty := range []ferry.List{remote.Range(64, 0), remote.Blocks(8).Pick(nil), nothing.All(), nothing.Blocks(8)} {
		Check(t, p.Copy(Must(p.Initiator.Alloc(0)).All(), empty))
		Check(t, p.Initiator.Copy(p.Ctx, empty, ferry.List{}, ferry.CopyOptions{Notify: fmt.Append(nil, i)}))
		p.WantNotification(fmt.Sprint(i))
	}
}

func badCopiesAreRefusedBeforeAnyByteMoves(t *testing.T, p *Pair) {
	theirs, mine := Filled(1, 100), Filled(2, 100)
	remote, local := p.Remote(theirs), p.Local(mine)
	closed, closedRemote := p.Local(Filled(3, 50)), p.Remote(theirs)
	prepared := Must(p.Initiator.Prepare(remote.All(), ferry.Concat(local.Range(0, 50), closed.All())))
	Check(t, closed.Close())
	Check(t, closedRemote.Close())
	restricted := func(access ferry.Access) ferry.List {
		share := Must(p.Owner.Share(Must(p.Owner.Register(theirs)).All(), ferry.ShareOptions{Access: access}))
		return Must(p.Peer.Open(p.Ctx, share.Name())).All()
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
		{remote.All(), Must(p.Owner.Register(mine)).All(), ferry.ErrRange, "another agent"},
		{remote.All(), ferry.Concat(local.Range(0, 50), closed.All()), ferry.ErrClosed, "src: closed: a region"},
		{closedRemote.All(), local.All(), ferry.ErrClosed, "dst: closed: a region"},
		{restricted(ferry.Read), local.All(), ferry.ErrDenied, `"owner" has not shared dst for writing`},
		{local.All(), restricted(ferry.Write), ferry.ErrDenied, `"owner" has not shared src for reading`},
	} {
		WantError(t, p.Copy(c.dst, c.src), c.kind, c.cause)
		WantError(t, ErrOf(p.Initiator.Prepare(c.dst, c.src)), c.kind, c.cause)
	}
	WantError(t, prepared.Start(p.Ctx, noOptions), ferry.ErrClosed, `write to peer "owner"`)
	WantError(t, p.Initiator.Copy(Cancelled(), remote.All(), local.All(), noOptions), Cancelled().Err())
	WantError(t, p.Initiator.Copy(p.Ctx, remote.All(), local.All(), ferry.CopyOptions{Notify: make([]byte, 4<<20+1)}), ferry.ErrLimit)
	WantError(t, p.Initiator.Copy(p.Ctx, local.All(), p.Local(theirs).All(), ferry.CopyOptions{Notify: []byte{}}), ferry.ErrRange, "no peer")

	Check(t, p.Peer.Notify(p.Ctx, nil)) // anything that was sent has arrived by now
	WantBytes(t, theirs, Filled(1, 100))
	WantBytes(t, mine, Filled(2, 100))
}

func manyGoroutinesCopyBothWaysAtOnce(t *testing.T, p *Pair) {
	reverse := p.Reversed()
	var workers sync.WaitGroup
	for worker := range 12 {
		side := []*Pair{p, reverse}[worker%2]
		size := []int{8, 3000, 200 << 10, 1500 << 10}[worker/2%4]
		out, back := Noise(byte(worker), size), make([]byte, size)
		remote, from, to := side.Remote(make([]byte, size)), side.Local(out), side.Local(back)
		workers.Go(func() {
			for round := range 10 + (1<<20)/(size+5000) {
				out[round%size]++
				err := side.Copy(remote.Blocks(1000), from.All())
				if err == nil {
					err = side.Copy(to.Blocks(999), remote.All())
				}
				if err != nil || !bytes.Equal(back, out) {
					t.Errorf("worker %d, round %d: wrong bytes or error %v", worker, round, err)
					return
				}
			}
		})
	}
	workers.Wait()
}

func moreRequestsThanALaneHasSlots(t *testing.T, p *Pair) {
	const count, block = 500, 20 << 10
	theirs, mine := Noise(1, count*block), make([]byte, count*block)
	remote, local := p.Remote(theirs).Blocks(block), p.Local(mine).Blocks(block)
	var requests []*ferry.Request
	for i := range count {
		requests = append(requests, p.Start(local.Slice(i, i+1), remote.Slice(i, i+1), ""))
	}
	for _, request := range requests {
		Check(t, request.Wait())
	}
	WantBytes(t, mine, theirs)
}
