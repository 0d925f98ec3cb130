package rails_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/pcitest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Both agents pull blocks of several GPUs by a share for each request, while NICs fail, shares close and copies are cancelled.
func TestSoakOfPulls(t *testing.T) {
	c := newCluster(t, pcitest.FlatVM(t, 3, 3), nil, ferry.TCP())
	t.Parallel() // only now, since newCluster sets a global
	var devices []*softnic.Device
	for _, n := range slices.Concat(c.here.nics, c.there.nics) {
		devices = append(devices, n.Device.(*softnic.Device))
	}
	forth := pullRounds{t, c.Pair, c.network, newCache(t, c.here), newCache(t, c.there)}
	back := pullRounds{t, c.Reversed(), c.network, newCache(t, c.there), newCache(t, c.here)}
	soak(t, soakRandom(t), c.network, devices, c.Peer, forth.run, back.run)
}

const cacheBlock, poison = 16 << 10, 0xdd

// A cache is blocks of exposed pools.
type cache struct {
	list   ferry.List
	blocks [][]byte
}

// newCache has a pool on each GPU.
func newCache(t *testing.T, s *site) (c cache) {
	for gpu := range s.host.GPUs {
		p := s.onGPU(gpu)
		Check(t, p.Expose())
		c.list, c.blocks = ferry.Concat(c.list, p.Blocks(cacheBlock)), slices.AppendSeq(c.blocks, slices.Chunk(p.memory, cacheBlock))
	}
	return c
}

func (c cache) pick(n int) cache {
	ids := rand.Perm(len(c.blocks))[:n]
	picked := cache{list: c.list.Pick(ids)}
	for _, id := range ids {
		picked.blocks = append(picked.blocks, c.blocks[id])
	}
	return picked
}

var blocksOfByte = func() (blocks [256][]byte) {
	for b := range blocks {
		blocks[b] = Filled(byte(b), cacheBlock)
	}
	return blocks
}()

// A content gives the byte that fills each block.
type content func(block int) byte

func poisoned(int) byte { return poison }
func blank(int) byte    { return 0 }

// fill may overwrite blocks that a NIC is still reading, for a copy that will fail.
func (c cache) fill(with content) {
	race.BeginCopy()
	defer race.EndCopy()
	for i, block := range c.blocks {
		copy(block, blocksOfByte[with(i)])
	}
}

func (c cache) holds(want content) bool {
	for i, block := range c.blocks {
		if !bytes.Equal(block, blocksOfByte[want(i)]) {
			return false
		}
	}
	return true
}

type pullRounds struct {
	t *testing.T
	*conformance.Pair
	network      *softnic.Network
	mine, theirs cache
}

// run makes one copy, and may close its share or cancel it. Each side reuses its blocks as soon as it may.
func (p pullRounds) run(n int64) error {
	ctx, stop := context.WithTimeout(p.t.Context(), 30*time.Second)
	defer stop()
	count := []int{3, 20, 60, len(p.mine.blocks)}[rand.N(4)] // the last takes two steps
	mine, theirs, write, ending := p.mine.pick(count), p.theirs.pick(count), rand.N(2) == 0, []string{"left", "closed", "cancelled"}[rand.N(3)]
	fail := func(what string, err error) error {
		return errors.Join(fmt.Errorf("round %d of %d blocks (write %v, %s) %s", n, count, write, ending, what), err)
	}
	share := Must(p.Owner.Share(theirs.list, ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
	remote, err := p.Peer.Open(ctx, share.Name())
	if err != nil {
		return fail("has not opened its share", err)
	}
	defer func() { _ = remote.Close() }()
	from, to, src, dst := theirs, mine, remote.All(), mine.list
	if write {
		from, to, src, dst = mine, theirs, dst, src
	}
	want := func(block int) byte { return 1 + byte((int(n)+block)%(poison-1)) }
	from.fill(want)
	to.fill(blank)

	copyCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := Must(p.Initiator.Prepare(dst, src))
	if err := request.Start(copyCtx, ferry.CopyOptions{Notify: []byte("copied")}); err != nil {
		return fail("has not started", err)
	}
	time.Sleep(rand.N(time.Duration(count) * 30 * time.Microsecond))
	var allowed error
	var arrived, leaked bool
	reuse := func(c cache, isDestination bool) {
		if isDestination {
			arrived = c.holds(want)
			leaked = slices.ContainsFunc(c.blocks, func(b []byte) bool { return bytes.IndexByte(b, poison) >= 0 })
		}
		c.fill(poisoned)
	}
	switch ending {
	case "closed":
		allowed = ferry.ErrRevoked
		_ = share.Close()
		reuse(theirs, write)
	case "cancelled":
		allowed = context.Canceled
		cancel()
	}
	err = request.Wait()
	reuse(mine, !write)
	if ending != "closed" {
		time.Sleep(rand.N(time.Millisecond)) // for the owner to read what it should not
		_ = share.Close()
		reuse(theirs, write)
	}
	if err != nil && !errors.Is(err, allowed) {
		return fail("has failed", err)
	}

	notified, notifyErr := p.countNotifications(ctx)
	p.network.ReleaseDelayed()
	switch {
	case notifyErr != nil:
		return fail("has lost its peer", notifyErr)
	case notified > 1 || (err == nil && notified == 0):
		return fail(fmt.Sprint("has notified ", notified, " times"), err)
	case notified == 1 && !arrived:
		return fail("has notified with wrong bytes", err)
	case write && leaked:
		return fail("has been read after it returned", err)
	case !mine.holds(poisoned) || !theirs.holds(poisoned):
		return fail("has landed late", err)
	}
	return nil
}

// countNotifications takes all that the owner has been sent.
func (p pullRounds) countNotifications(ctx context.Context) (n int, err error) {
	if err := p.Peer.Notify(ctx, []byte("last")); err != nil {
		return 0, err
	}
	for ; ; n++ {
		if got, err := p.Owner.NextNotification(ctx); err != nil || string(got.Data) == "last" {
			return n, err
		}
	}
}
