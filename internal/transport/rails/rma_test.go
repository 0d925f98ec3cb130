package rails_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func newPair(t *testing.T, each ...softnic.Options) (*softnic.Network, *conformance.Pair) {
	network := new(softnic.Network)
	return network, harness(network, each).NewPair(t)
}

func TestAccessThatCannotBeRevokedGetsNoKeys(t *testing.T) {
	_, p := newPair(t, softnic.Options{}, softnic.Options{Name: "older", Irrevocable: nic.RemoteWrite})
	theirs, back := make([]byte, 1<<20), make([]byte, 1<<20)
	share, remote := p.Share(Must(p.Owner.Register(theirs)).All())
	WantError(t, share.Fallback(), nil, "older", "in software")
	wantTransfer(t, p.Start(remote.All(), p.Local(Noise(1, 1<<20)).All(), ""), "only")
	wantTransfer(t, p.Start(p.Local(back).All(), remote.All(), ""))
	WantBytes(t, back, Noise(1, 1<<20))
	readOnly := Must(p.Owner.Share(Must(p.Owner.Alloc(4096)).All(), ferry.ShareOptions{Access: ferry.Read}))
	Check(t, readOnly.Fallback())

	_, p = newPair(t, softnic.Options{Name: "oldest", Irrevocable: nic.RemoteRead | nic.RemoteWrite})
	wantCopies(t, p, "oldest", "in software")
}

func TestWhichSharesGetKeys(t *testing.T) {
	_, p := newPair(t, softnic.Options{}, softnic.Options{})
	pool := Must(p.Owner.Register(Noise(1, 1<<20)))
	var layers []ferry.List
	for seed := range 1000 {
		layers = append(layers, Must(p.Owner.Register(Noise(byte(seed), 1000))).Blocks(100))
	}
	store, _, unblock := conformance.BlockedStore(t, 4096)
	unblock()
	stored := Must(p.Owner.Attach(store))
	for name, c := range map[string]struct {
		list   ferry.List
		reason []string
	}{
		"whole regions":    {list: ferry.Concat(layers[:160]...)},
		"few ranges":       {list: pool.Strided(3, 5000, 6000, 16)},
		"adjoining blocks": {list: pool.Blocks(4096).Pick([]int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18})},
		"scattered":        {pool.Strided(3, 5000, 6000, 17), []string{"over 16 separate ranges"}},
		"too many regions": {ferry.Concat(layers...), []string{"over 792 separate ranges"}},
		"a store":          {ferry.Concat(pool.All(), stored.All()), []string{"a store is not memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			share, remote := p.Share(c.list)
			if c.reason == nil {
				Check(t, share.Fallback())
			} else {
				WantError(t, share.Fallback(), nil, c.reason...)
			}
			got, want := make([]byte, c.list.Size()), make([]byte, c.list.Size())
			wantTransfer(t, p.Start(p.Local(got).All(), remote.All(), ""), c.reason...)
			Check(t, p.Owner.Copy(p.Ctx, Must(p.Owner.Register(want)).All(), c.list, ferry.CopyOptions{}))
			WantBytes(t, got, want)
		})
	}
}

func TestPiecesAreMergedGatheredOrPacked(t *testing.T) {
	network, p := newPair(t, softnic.Options{})
	const size = 96_000
	remote, local := p.Remote(make([]byte, 2*size)), p.Local(make([]byte, 2*size))
	before := network.Counts()
	for name, c := range map[string]struct {
		remote, local ferry.List
		notification  string
		ops, segments int
		reason        []string
	}{
		"merged":    {remote: remote.Strided(0, 100, 100, size/100), local: local.Strided(0, 10, 10, size/10), ops: 1, segments: 1},
		"gathered":  {remote: remote.Range(0, size), local: local.Strided(0, 1000, 2000, 96), ops: 32, segments: 96},
		"scattered": {remote: remote.Strided(0, 1000, 2000, 96), local: local.Range(0, size), ops: 96, segments: 96},
		"packed":    {remote: remote.Range(0, size), local: local.Strided(0, 100, 200, 960), reason: []string{"are packed"}},
		"one word":  {remote: remote.Range(0, 8), local: local.Range(0, 8), ops: 1, segments: 1},
		"piggyback": {remote: remote.Range(0, 8), local: local.Range(0, 8), notification: "n", reason: []string{"with its notification"}},
		"followed":  {remote: remote.Range(0, size), local: local.Range(0, size), notification: "n", ops: 1, segments: 1},
	} {
		wantTransfer(t, p.Start(c.remote, c.local, c.notification), c.reason...)
		after := network.Counts()
		if ops, segments := after.Operations-before.Operations, after.Segments-before.Segments; ops != c.ops || segments != c.segments {
			t.Errorf("%s: %d operations of %d segments in all", name, ops, segments)
		}
		if after.Registrations != before.Registrations {
			t.Errorf("%s: a transfer registered memory", name)
		}
		before = after
	}
}

func TestANotificationFollowsItsDataOnEveryRail(t *testing.T) {
	_, p := newPair(t, softnic.Options{Buffers: true}, softnic.Options{Buffers: true})
	const size = 8 << 20
	theirs := make([]byte, size)
	remote := p.Remote(theirs)
	for seed := range byte(4) {
		wantTransfer(t, p.Start(remote.All(), p.Local(Noise(seed, size)).All(), "written"))
		p.WantNotification("written")
		WantBytes(t, theirs, Noise(seed, size))
	}
}

// A later write could pass one that is still in the NIC: on another rail, or on the same one under relaxed ordering.
func TestAWriteThatIsDoneHasLeftTheNIC(t *testing.T) {
	for _, each := range []nics{{{Buffers: true}}, {{Buffers: true}, {Buffers: true}}} {
		_, p := newPair(t, each...)
		theirs := make([]byte, 1000)
		wantTransfer(t, p.Start(p.Remote(theirs).All(), p.Local(Noise(1, 1000)).All(), ""))
		WantBytes(t, theirs, Noise(1, 1000))
	}
}

// stalled starts a copy, and returns once the NIC has some of it.
func stalled(t *testing.T, network *softnic.Network, p *conformance.Pair, dst, src ferry.List) *ferry.Request {
	network.Stall(true)
	before := network.Counts().Operations
	request := p.Start(dst, src, "")
	Eventually(t, "a post", func() bool { return network.Counts().Operations > before })
	return request
}

// awaitRMA returns once copies to a share are zero-copy again.
func awaitRMA(t *testing.T, p *conformance.Pair, remote *ferry.Region) {
	local := p.Local(make([]byte, remote.Size()))
	Eventually(t, "the RMA queue to be back", func() bool {
		request := p.Start(local.All(), remote.All(), "")
		return request.Wait() == nil && request.Fallback() == nil
	})
}

func TestARequestThatARevocationDisturbsIsRetried(t *testing.T) {
	network, p := newPair(t, softnic.Options{})
	closed, kept := make([]byte, 1000), make([]byte, 1000)
	share, revoked := p.Share(Must(p.Owner.Register(closed)).All())
	remote, local := p.Remote(kept), p.Local(Noise(1, 1000))
	first, second := stalled(t, network, p, revoked.All(), local.All()), stalled(t, network, p, remote.All(), local.All())
	Check(t, share.Close())
	network.Stall(false)

	WantError(t, first.Wait(), ferry.ErrRevoked)
	wantTransfer(t, second, "queue was being")
	WantBytes(t, closed, make([]byte, 1000))
	WantBytes(t, kept, Noise(1, 1000))
	awaitRMA(t, p, remote)
}

func TestAStaleKeyDoesNotFitALaterShare(t *testing.T) {
	network, p := newPair(t, softnic.Options{})
	memory := make([]byte, 1000)
	pool, other, local := Must(p.Owner.Register(memory)), p.Remote(make([]byte, 8)), p.Local(Noise(1, 1000))
	share, stale := p.Share(pool.All())
	Check(t, share.Close())
	p.Share(pool.All()) // with the same key, at the same address
	awaitRMA(t, p, other)

	queues := network.Counts().Queues
	for range 3 {
		WantError(t, p.Copy(stale.All(), local.All()), ferry.ErrRevoked)
	}
	WantBytes(t, memory, make([]byte, 1000))
	if network.Counts().Queues != queues {
		t.Error("using a revoked share broke another queue")
	}
}

// A watchedNIC calls a function each time that a key for writing, and for nothing else, has been closed.
type watchedNIC struct {
	nic.Device
	closed func()
}

type watchedKey struct {
	nic.Registration
	closed func()
}

func (c *watchedNIC) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	r, err := c.Device.Register(memory, access)
	if err != nil || access != nic.RemoteWrite {
		return r, err
	}
	return watchedKey{r, c.closed}, nil
}

func (k watchedKey) Close() error {
	defer k.closed()
	return k.Registration.Close()
}

func TestAKeyIsNotReusedWhileItsShareIsClosing(t *testing.T) {
	network, watched := new(softnic.Network), new(watchedNIC)
	watched.Device = network.NewDevice(softnic.Options{})
	p := connect(t, config(network, nics{{}}), over(func(netip.Addr) ([]nic.Device, error) { return []nic.Device{watched}, nil }))
	memory, local := make([]byte, 1000), p.Local(Noise(1, 1000))
	pool := Must(p.Owner.Register(memory))
	var stale *ferry.Region
	var later sync.WaitGroup
	watched.closed = func() {
		shared := make(chan struct{})
		later.Go(func() {
			defer close(shared)
			Must(p.Owner.Share(pool.All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
		})
		select {
		case <-shared:
		case <-time.After(100 * time.Millisecond):
		}
		WantError(t, p.Copy(stale.All(), local.All()), ferry.ErrRevoked)
	}
	share := Must(p.Owner.Share(pool.All(), ferry.ShareOptions{Access: ferry.Write}))
	stale = Must(p.Peer.Open(p.Ctx, share.Name()))
	Check(t, share.Close())
	later.Wait()
	WantBytes(t, memory, make([]byte, 1000))
}

// A soft NIC panics if it reaches memory that has been deregistered.
func TestMemoryIsTakenBackFromAStuckNIC(t *testing.T) {
	for _, how := range []string{"cancel", "close the request", "close the region", "close the peer"} {
		t.Run(how, func(t *testing.T) {
			logger, takenBack := CountLogged("kept memory")
			network := new(softnic.Network)
			initiator := config(network, nics{{}})
			initiator.Logger = logger
			p := connect(t, initiator, config(network, nics{{}}))
			memory := make([]byte, 1000)
			local, remote := p.Local(memory), p.Remote(Noise(1, 1000))
			q := *p
			var cancel func()
			q.Ctx, cancel = context.WithCancel(p.Ctx)
			defer cancel()
			read := stalled(t, network, &q, local.All(), remote.All())
			switch how {
			case "cancel":
				cancel()
			case "close the request":
				Check(t, read.Close())
			case "close the region":
				Check(t, local.Close())
			default:
				Check(t, p.Peer.Close())
			}
			if err := read.Wait(); !errors.Is(err, context.Canceled) && !errors.Is(err, ferry.ErrClosed) {
				t.Fatalf("got %v", err)
			}
			network.Stall(false)
			if how != "close the peer" {
				Eventually(t, "a reset for the memory's sake, and not the later one for silence", func() bool { return takenBack.Load() > 0 })
				awaitRMA(t, p, remote)
			}
			WantBytes(t, memory, make([]byte, 1000))
		})
	}
}

func TestCopiesOutliveQueuesThatKeepFailing(t *testing.T) {
	network, p := newPair(t, softnic.Options{}, softnic.Options{})
	const size, block = 2 << 20, 4096
	order := rand.Perm(size / block)
	churn := func(p *conformance.Pair) <-chan error {
		remote, out, in := p.Remote(make([]byte, size)).Blocks(block).Pick(order), p.Local(make([]byte, size)), p.Local(make([]byte, size))
		return Begin(func() error {
			for seed := range byte(20) {
				copy(out.Bytes(), Noise(seed, size))
				write := p.Start(remote, out.All(), "")
				network.Break(false)
				if err := errors.Join(write.Wait(), p.Copy(in.All(), remote)); err != nil {
					return err
				}
				WantBytes(t, in.Bytes(), out.Bytes())
			}
			return nil
		})
	}
	one, other := churn(p), churn(p.Reversed())
	Check(t, errors.Join(Await(t, one, "the copies"), Await(t, other, "the copies")))
	awaitRMA(t, p, p.Remote(make([]byte, size)))
}

func TestALinkWhoseRingsFailIsMadeAgain(t *testing.T) {
	network, p := newPair(t, softnic.Options{})
	theirs := make([]byte, 1000)
	remote := p.Remote(theirs)
	write := stalled(t, network, p, remote.All(), p.Local(Noise(1, 1000)).All())
	network.Break(true)
	wantTransfer(t, write, "queue was being")
	network.Stall(false)
	WantBytes(t, theirs, Noise(1, 1000))
	awaitRMA(t, p, remote)
}
