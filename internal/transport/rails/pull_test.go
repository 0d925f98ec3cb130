package rails_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestConformanceOfExposedRegions(t *testing.T) {
	h := harness(new(softnic.Network), nics{{}, {}}).OfExposedRegions()
	h.Emulated = true // for fewer rounds
	conformance.Run(t, h)
}

func exposed(t testing.TB, agent *ferry.Agent, memory []byte) *ferry.Region {
	region := Must(agent.Register(memory))
	Check(t, region.Expose())
	return region
}

// gathered returns the bytes of a local list.
func gathered(t *testing.T, agent *ferry.Agent, l ferry.List) []byte {
	bytes := make([]byte, l.Size())
	Check(t, agent.Copy(Context(t), Must(agent.Register(bytes)).All(), l, ferry.CopyOptions{}))
	return bytes
}

func TestAShareOfScatteredBlocksIsNeitherRegisteredNorCopied(t *testing.T) {
	const regions, inRegion, picked, block = 160, 640, 512, 512
	network, p := newPair(t, softnic.Options{Irrevocable: nic.RemoteWrite})
	pool := func(agent *ferry.Agent, memory []byte) ferry.List {
		var blocks []ferry.List
		ids := rand.Perm(inRegion)[:picked]
		for i := range regions {
			blocks = append(blocks, exposed(t, agent, memory[i*inRegion*block:][:inRegion*block]).Blocks(block).Pick(ids))
		}
		return ferry.Concat(blocks...)
	}
	const size = regions * inRegion * block
	theirs, mine := pool(p.Owner, Noise(1, size)), pool(p.Initiator, make([]byte, size))
	want, suffix := gathered(t, p.Owner, theirs), theirs.Len()/8*7

	before := network.Counts()
	share, remote := p.Share(theirs)
	Check(t, share.Fallback())
	wantTransfer(t, p.Start(mine, remote.All(), "read"))
	p.WantNotification("read")
	wantTransfer(t, p.Start(remote.Range(0, int64(theirs.Len()-suffix)*block), mine.Slice(suffix, theirs.Len()), "written"))
	p.WantNotification("written")
	Check(t, errors.Join(share.Close(), remote.Close()))
	after := network.Counts()
	if after.Registrations != before.Registrations || after.Deregistrations != before.Deregistrations || after.Queues != before.Queues {
		t.Errorf("before the share %+v, and after it %+v", before, after)
	}
	if posted := after.Segments - before.Segments; posted < theirs.Len() {
		t.Errorf("the NICs moved %d segments for %d blocks", posted, theirs.Len())
	}
	WantBytes(t, gathered(t, p.Initiator, mine), want)
	copy(want, want[suffix*block:])
	WantBytes(t, gathered(t, p.Owner, theirs), want)
}

func TestAPullTakesAnyPartsOfAnyShares(t *testing.T) {
	_, p := newPair(t, softnic.Options{})
	a, b, keyed := exposed(t, p.Owner, Noise(1, 1<<20)), exposed(t, p.Owner, Noise(2, 1<<20)), Must(p.Owner.Register(Noise(3, 1<<20)))
	var here, there []ferry.List
	for _, l := range []ferry.List{
		a.Strided(7, 3000, 5000, 200),
		keyed.All(),
		ferry.Concat(a.Blocks(4096), exposed(t, p.Owner, nil).All(), b.Blocks(8192)).Pick(rand.Perm(385)),
		b.Blocks(4096).Pick(rand.Perm(256)),
	} {
		_, remote := p.Share(l)
		here = append(here, Must(p.Owner.Register(gathered(t, p.Owner, l))).Strided(5, 2000, 2500, 200))
		there = append(there, remote.Strided(5, 2000, 2500, 200))
	}
	got := make([]byte, ferry.Concat(there...).Size())
	wantTransfer(t, p.Start(p.Local(got).All(), ferry.Concat(there...), ""))
	WantBytes(t, got, gathered(t, p.Owner, ferry.Concat(here...)))
}

func TestWhyACopyIsNotPulled(t *testing.T) {
	_, p := newPair(t, softnic.Options{})
	const size = 100 << 10
	pool, source := exposed(t, p.Owner, Noise(1, 2*size)), exposed(t, p.Initiator, Noise(2, size))
	blocks := pool.Strided(0, 1024, 2048, 100)
	_, remote := p.Share(blocks)
	_, fine := p.Share(pool.Strided(0, 64, 128, size/64))
	_, hidden := p.Share(Must(p.Owner.Register(Noise(1, 2*size))).Strided(0, 1024, 2048, 100))

	wantTransfer(t, p.Start(remote.All(), p.Local(Noise(3, size)).All(), ""), "if its regions were exposed")
	WantBytes(t, gathered(t, p.Owner, blocks), Noise(3, size))
	wantTransfer(t, p.Start(remote.Range(0, 100), source.Range(0, 100), ""), "saves round trips")
	wantTransfer(t, p.Start(fine.All(), source.All(), ""), "the peer says", "are packed")
	wantTransfer(t, p.Start(source.All(), fine.All(), ""), "are packed")
	WantBytes(t, source.Bytes(), Noise(2, size))
	wantTransfer(t, p.Start(hidden.All(), source.All(), "")) // only the source need be exposed
	wantTransfer(t, p.Start(source.All(), hidden.All(), ""), "over 16 separate ranges")
	WantBytes(t, source.Bytes(), Noise(2, size))
	WantError(t, remote.Expose(), ferry.ErrRange, "only its owner")
	Check(t, errors.Join(pool.Expose(), pool.Close()))
	WantError(t, pool.Expose(), ferry.ErrClosed)
}

func TestExposedRegionsOnALinkWithoutNICs(t *testing.T) {
	const size = 100 << 10
	p := conformance.Harness{Config: func() ferry.Config {
		return ferry.Config{Transports: append([]ferry.Transport{ferry.TCP()}, config(new(softnic.Network), nics{{}}).Transports...)}
	}}.NewPair(t)
	_, remote := p.Share(exposed(t, p.Owner, make([]byte, 2*size)).Strided(0, 1024, 2048, 100))
	back := make([]byte, size)
	wantTransfer(t, p.Start(remote.All(), exposed(t, p.Initiator, Noise(1, size)).All(), "written"))
	p.WantNotification("written")
	wantTransfer(t, p.Start(p.Local(back).All(), remote.All(), ""))
	WantBytes(t, back, Noise(1, size))
}

func TestExposingPastTheLockedMemoryLimit(t *testing.T) {
	agent := conformance.NewAgent(t, "agent", config(new(softnic.Network), nics{{MaxRegistered: 3 << 20}}))
	WantError(t, Must(agent.Alloc(2<<20)).Expose(), ferry.ErrLimit)
}

// A stalledPull is a copy of scattered blocks whose reads have been posted, and are held back.
type stalledPull struct {
	*conformance.Pair
	network      *softnic.Network
	theirs, mine []byte
	share        *ferry.Share
	request      *ferry.Request
	cancel       context.CancelFunc
}

func stallPull(t *testing.T, write bool) stalledPull {
	const size = 256 << 10
	s := stalledPull{theirs: Filled(1, 2*size), mine: Filled(2, size)}
	s.network, s.Pair = newPair(t, softnic.Options{})
	share, remote := s.Share(exposed(t, s.Owner, s.theirs).Strided(0, 4096, 8192, size/4096))
	dst, src := exposed(t, s.Initiator, s.mine).All(), remote.All()
	if write {
		dst, src = src, dst
	}
	ctx, cancel := context.WithCancel(s.Ctx)
	t.Cleanup(cancel)
	s.share, s.request, s.cancel = share, Must(s.Initiator.Prepare(dst, src)), cancel
	s.network.Stall(true)
	before := s.network.Counts().Operations
	Check(t, s.request.Start(ctx, ferry.CopyOptions{Notify: []byte("done")}))
	Eventually(t, "reads to be posted", func() bool { return s.network.Counts().Operations > before })
	return s
}

func TestAReadThatOutlastsItsShareFails(t *testing.T) {
	for name, end := range map[string]func(*ferry.Share) error{
		"closed":  (*ferry.Share).Close,
		"expired": func(s *ferry.Share) error { return s.Renew(time.Nanosecond) },
	} {
		t.Run(name, func(t *testing.T) {
			s := stallPull(t, false)
			Check(t, end(s.share))
			Await(t, s.share.Done(), "the share to end")
			copy(s.theirs, Filled(0xdd, len(s.theirs)))
			s.network.Stall(false)
			WantError(t, s.request.Wait(), ferry.ErrRevoked)
			s.WantNoNotification()
		})
	}
}

func TestAShareClosesUnderAStalledPulledWrite(t *testing.T) {
	s := stallPull(t, true)
	Check(t, Await(t, Begin(s.share.Close), "the share to close"))
	copy(s.theirs, Filled(0xdd, len(s.theirs)))
	s.network.Stall(false)
	WantError(t, s.request.Wait(), ferry.ErrRevoked)
	s.Drain()
	s.WantNoNotification()
	WantBytes(t, s.theirs, Filled(0xdd, len(s.theirs)))
}

func TestTheSourceOfACancelledWriteIsPulledNoMore(t *testing.T) {
	s := stallPull(t, true)
	s.cancel()
	WantError(t, s.request.Wait(), context.Canceled)
	copy(s.mine, Filled(0xdd, len(s.mine)))
	s.network.Stall(false)
	s.Drain()
	s.WantNoNotification()
	for i, b := range s.theirs {
		if b == 0xdd {
			t.Fatalf("byte %d was read after the write had returned", i)
		}
	}
}

func TestAPullOutlastsABrokenQueueOrLink(t *testing.T) {
	for _, write := range []bool{false, true} {
		for _, rings := range []bool{false, true} {
			s := stallPull(t, write)
			s.network.Break(rings)
			s.network.Stall(false)
			Check(t, s.request.Wait())
			s.WantNotification("done")
			for i := 0; i < len(s.mine); i += 4096 {
				WantBytes(t, s.theirs[2*i:][:4096], s.mine[i:][:4096])
			}
		}
	}
}

// The second pool takes the key of the first, which the peer has kept.
func TestTheKeysOfAnExposedRegionEndWithIt(t *testing.T) {
	const size = 64 << 10
	network, p := newPair(t, softnic.Options{})
	memory, got := Filled(1, size), make([]byte, size)
	pool, local := exposed(t, p.Owner, memory), p.Local(got)
	_, stale := p.Share(pool.All())
	wantTransfer(t, p.Start(local.All(), stale.All(), ""))
	network.Stall(true)
	before := network.Counts()
	read := p.Start(local.All(), stale.All(), "")
	Eventually(t, "a read to be posted", func() bool { return network.Counts().Operations > before.Operations })

	Check(t, pool.Close())
	copy(memory, Filled(0xdd, size))
	_, fresh := p.Share(exposed(t, p.Owner, memory).All())
	network.Stall(false)
	WantError(t, read.Wait(), ferry.ErrRevoked)
	WantBytes(t, got, Filled(1, size))
	Check(t, p.Copy(local.All(), fresh.All()))
	WantBytes(t, got, Filled(0xdd, size))
}
