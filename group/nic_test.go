package group

import (
	"context"
	"errors"
	"net/netip"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
	"github.com/ferry-xfer/ferry/transport/fabric"
	"github.com/ferry-xfer/ferry/transport/rdma"
	"github.com/ferry-xfer/ferry/transport/ucx"
)

func over(name string, transport ferry.Transport) setting {
	return setting{name, name, func() ferry.Config { return ferry.Config{Secret: secret, Transports: []ferry.Transport{transport}} }}
}

var overFabric = over("fabric", fabric.New(fabric.Options{Provider: "tcp"}))

// overSoft has NICs that panic on unregistered memory, and fail to close while
// any is registered.
func overSoft(options softnic.Options) (setting, *softnic.Network) {
	network := new(softnic.Network)
	var transport ferry.Transport
	hook.Point(&transport, rails.New("soft", func(netip.Addr) ([]nic.Device, error) {
		return []nic.Device{network.NewDevice(options)}, nil
	}))
	return over("soft", transport), network
}

// rerun runs tests of every transport on this one instead.
func rerun(t *testing.T, s setting, tests map[string]func(*testing.T)) {
	defer func(usual []setting) { settings = usual }(settings)
	settings = []setting{s}
	for name, test := range tests {
		t.Run(name, test)
	}
}

func TestOnSoftNICs(t *testing.T) {
	s, _ := overSoft(softnic.Options{Buffers: true})
	rerun(t, s, map[string]func(*testing.T){
		"zero-copy":      func(t *testing.T) { sendsAreZeroCopy(t, s) },
		"same address":   func(t *testing.T) { aClosedRegionIsForgotten(t, s) },
		"lists":          TestListsOfMemoryAndFilesGoIntoEachOther,
		"giving up":      TestReturnedMeansReleasedWheneverEitherEndGivesUp,
		"closed regions": TestARegionMayBeClosedUnderAMessage,
		"closed ranks":   TestARankMayCloseAsSoonAsItsOwnPartIsDone,
	})
}

func TestOnNICsThatCannotRegisterForAGroup(t *testing.T) {
	s, _ := overSoft(softnic.Options{QueueBound: true})
	ranks := s.join(t, 2)
	pass(t, ranks, Slice(Noise(1, large)), Noise(1, large))
	wantStats(t, ranks[0], PinStats{})
}

func TestOnFabric(t *testing.T) {
	if !InChild(t, (*exec.Cmd).Run) {
		return
	}
	leaktest.Foreign = regexp.MustCompile(`socket:`) // the provider loses one if an endpoint closes while it connects
	fabrictest.Need(t)
	rerun(t, overFabric, map[string]func(*testing.T){
		"zero-copy":      func(t *testing.T) { sendsAreZeroCopy(t, overFabric) },
		"giving up":      TestReturnedMeansReleasedWheneverEitherEndGivesUp,
		"closed regions": TestARegionMayBeClosedUnderAMessage,
		"frozen, killed": aRankFreezesAndDiesWhileItIsWrittenTo,
	})
}

func TestOnUCX(t *testing.T) {
	nictest.NeedUCX(t)
	t.Setenv("UCX_TLS", "tcp")
	s := over("ucx", ucx.New(ucx.Options{Devices: []string{"lo"}}))
	rerun(t, s, map[string]func(*testing.T){
		"zero-copy":      func(t *testing.T) { sendsAreZeroCopy(t, s) },
		"closed regions": TestARegionMayBeClosedUnderAMessage,
	})
}

func TestNICGroups(t *testing.T) {
	nictest.NeedNIC(t)
	leaktest.Foreign = regexp.MustCompile(`infiniband`)
	s := over("rdma", rdma.New(rdma.Options{}))
	sendsAreZeroCopy(t, s)
	aClosedRegionIsForgotten(t, s)
}

// pass sends a message from rank 0 to rank 1.
func pass(t *testing.T, ranks []*Group, b Buffer, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	receive := Must(ranks[1].StartRecv(Context(t), 0, 0, Slice(got)))
	Check(t, ranks[0].Send(Context(t), 1, 0, b))
	Check(t, ErrOf(receive.Wait()))
	WantBytes(t, got, want)
}

func noisyRegion(agent *ferry.Agent, seed byte, size int) *ferry.Region {
	region := Must(agent.Alloc(int64(size)))
	copy(region.Bytes(), Noise(seed, size))
	return region
}

// wantZeroCopy runs something that must have rank 0 hand some bytes to its NIC.
// It tries more than once, since a NIC that is busy, or still connecting, is
// passed over.
func wantZeroCopy(t *testing.T, g *Group, what string, send func()) {
	t.Helper()
	before := g.PinStats().InPlace
	for range 3 {
		send()
		if g.PinStats().InPlace > before {
			return
		}
	}
	t.Errorf("%s: nothing was sent zero-copy: %+v", what, g.PinStats())
}

func sendsAreZeroCopy(t *testing.T, s setting) {
	const size = mega + 4
	ranks, agent := s.join(t, 3), newAgent(t)
	noise, region := Noise(1, size), noisyRegion(agent, 1, size)
	registered := Must(agent.Register(Noise(1, size)))
	for what, b := range map[string]Buffer{
		"allocated":    Slice(region.Bytes()),
		"registered":   Slice(registered.Bytes()),
		"unregistered": Slice(noise),
		"a list":       List(ferry.Concat(region.Range(0, 1001), registered.Range(1001, 5000), region.Range(6001, size-6001))),
	} {
		wantZeroCopy(t, ranks[0], what, func() { pass(t, ranks, b, noise) })
	}
	wantZeroCopy(t, ranks[0], "collectives", func() {
		run(t, ranks, func(ctx context.Context, g *Group) error { return everyCollective(ctx, g, unevenCounts(3, size/8)) })
	})
	wantZeroCopy(t, ranks[0], "a window", func() {
		run(t, ranks, func(ctx context.Context, g *Group) error {
			me, next := byte(g.Rank()), (g.Rank()+1)%3
			exposed, got := noisyRegion(agent, me, size), make([]byte, size)
			w := Must(g.Expose(ctx, List(exposed.All())))
			return errors.Join(w.Get(next, 0, Slice(got)), w.Put(next, 0, Slice(region.Bytes())), w.Fence(ctx),
				equal(got, Noise(byte(next), size)), equal(exposed.Bytes(), noise))
		})
	})
}

func aClosedRegionIsForgotten(t *testing.T, s setting) {
	const size = 200_000
	ranks, agent := s.join(t, 2), newAgent(t)
	seen := make(map[uintptr]bool)
	for round, repeats := byte(0), 0; repeats < 2; round++ {
		if round == 50 {
			t.Fatal("the kernel never maps the same address again")
		}
		region := noisyRegion(agent, round, size)
		if address := hostmem.Address(region.Bytes()); seen[address] {
			repeats++
		} else {
			seen[address] = true
		}
		pass(t, ranks, Slice(region.Bytes()), Noise(round, size))
		Check(t, region.Close())
		if stats := ranks[0].PinStats(); stats.Misses != int64(round)+1 || stats.Hits != 0 || stats.InPlace == 0 {
			t.Fatalf("round %d: %+v", round, stats)
		}
	}
}

func aRankFreezesAndDiesWhileItIsWrittenTo(t *testing.T) {
	ranks, _, process := withVictim(t, overFabric, time.Hour)
	g, ctx, region := ranks[0], Context(t), Must(newAgent(t).Alloc(huge))
	send := Must(g.StartSend(ctx, victim, bulk, Slice(region.Bytes())))
	for g.PinStats().InPlace < mega {
		Check(t, ErrOf(send.Poll()))
	}
	Check(t, process.Freeze())
	Check(t, Await(t, Begin(region.Close), "closing the region"))
	Check(t, errors.Join(send.Close(), process.Thaw()))

	// The rank has not been lost.
	Must(g.Recv(ctx, victim, bulk+100, Slice(make([]byte, 1000))))
	Check(t, g.Send(ctx, victim, never+1, Buffer{}))
	waiting := Must(g.StartSend(ctx, victim, never+1, Slice(make([]byte, mega))))
	Check(t, process.Kill())
	WantError(t, ErrOf(waiting.Wait()), ferry.ErrPeerLost, "rank 3")
	WantError(t, g.Barrier(ctx), ferry.ErrPeerLost, "rank 3")
}

// stuck returns a message whose first chunks a stalled NIC holds.
func stuck(ctx context.Context, t *testing.T, b Buffer) (ranks []*Group, network *softnic.Network, send, receive *Request, got []byte) {
	s, network := overSoft(softnic.Options{})
	configs := s.configs(t, 2)
	for rank := range configs {
		configs[rank].Agent.PeerTimeout = time.Hour // or the watchdog would end the stall
	}
	ranks, got = joinAll(t, configs), make([]byte, large)
	network.Stall(true)
	send, receive = Must(ranks[0].StartSend(ctx, 1, 0, b)), Must(ranks[1].StartRecv(Context(t), 0, 0, Slice(got)))
	Eventually(t, "the NIC has some of it", func() bool { return ranks[0].PinStats().InPlace > 0 })
	return ranks, network, send, receive, got
}

func TestAStuckNICGivesMemoryBackAndTheRankIsKept(t *testing.T) {
	for _, how := range []string{"cancelled", "request closed", "region closed"} {
		t.Run(how, func(t *testing.T) {
			ctx, cancel := context.WithCancel(Context(t))
			defer cancel()
			region := noisyRegion(newAgent(t), 1, large)
			ranks, network, send, receive, got := stuck(ctx, t, Slice(region.Bytes()))
			switch how {
			case "cancelled":
				cancel()
				WantError(t, ErrOf(send.Wait()), context.Canceled)
				clear(region.Bytes())
			case "request closed":
				Check(t, send.Close())
				clear(region.Bytes())
			default:
				Check(t, region.Close())
				WantError(t, ErrOf(send.Wait()), ferry.ErrClosed)
			}
			network.Stall(false)
			WantError(t, ErrOf(receive.Wait()), ferry.ErrRevoked)
			WantBytes(t, got[:100_000], Noise(1, large)[:100_000])
			wantZeroCopy(t, ranks[0], "afterwards", func() { pass(t, ranks, Slice(Noise(2, large)), Noise(2, large)) })
		})
	}
}

func TestASliceOutlivesItsRegistration(t *testing.T) {
	memory := Noise(1, large)
	region := Must(newAgent(t).Register(memory))
	ranks, network, send, receive, got := stuck(Context(t), t, Slice(memory))
	before := network.Counts().Deregistrations
	Check(t, region.Close())
	if network.Counts().Deregistrations == before {
		t.Error("the region has closed, and is still registered")
	}
	Check(t, errors.Join(ErrOf(send.Wait()), ErrOf(receive.Wait())))
	WantBytes(t, got, memory)
	if stats := ranks[0].PinStats(); stats.Staged == 0 {
		t.Errorf("the rest was not copied: %+v", stats)
	}
}

func TestAGroupClosesUnderAStuckNIC(t *testing.T) {
	ranks, _, send, receive, _ := stuck(Context(t), t, Slice(Noise(1, large)))
	Check(t, ranks[0].Close())
	WantError(t, ErrOf(send.Wait()), ferry.ErrClosed)
	WantError(t, ErrOf(receive.Wait()), ferry.ErrPeerLost, "closed the group")
}

func TestMessagesSurviveNICQueuesThatKeepFailing(t *testing.T) {
	s, network := overSoft(softnic.Options{})
	ranks, agent := s.join(t, 2), newAgent(t)
	ctx, stop := context.WithCancel(Context(t))
	breaker := Begin(func() error {
		for ; ctx.Err() == nil; time.Sleep(300 * time.Microsecond) {
			network.Break(false)
		}
		return nil
	})
	defer func() { stop(); <-breaker }()
	run(t, ranks, func(ctx context.Context, g *Group) (err error) {
		me, other := g.Rank(), 1-g.Rank()
		out, in, want := noisyRegion(agent, byte(me), large), make([]byte, large), Noise(byte(other), large)
		for range lessIfRacing(30) {
			clear(in)
			send := Must(g.StartSend(ctx, other, 0, Slice(out.Bytes())))
			err = errors.Join(err, ErrOf(g.Recv(ctx, other, 0, Slice(in))), ErrOf(send.Wait()), equal(in, want))
		}
		return err
	})
}

func TestSendingFromARegionAgainRegistersNothing(t *testing.T) {
	s, network := overSoft(softnic.Options{})
	ranks, ctx := s.join(t, 2), Context(t)
	const size, starts = 256 << 10, 20
	send := Must(ranks[0].PrepareSend(1, 0, Slice(noisyRegion(newAgent(t), 1, large).Bytes()[7:][:size])))
	receive := Must(ranks[1].PrepareRecv(0, 0, Slice(make([]byte, size))))
	before := network.Counts().Registrations
	for range starts {
		Check(t, errors.Join(receive.Start(ctx), send.Start(ctx), ErrOf(send.Wait()), ErrOf(receive.Wait())))
	}
	wantStats(t, ranks[0], PinStats{Misses: 1, Hits: starts - 1, InPlace: starts * size})
	if made := network.Counts().Registrations - before; made != 1 {
		t.Errorf("%d registrations", made)
	}
}

func TestMessagesSurviveRingsThatFail(t *testing.T) {
	s, network := overSoft(softnic.Options{})
	ranks, agent := s.join(t, 2), newAgent(t)
	run(t, ranks, func(ctx context.Context, g *Group) (err error) {
		me, other := g.Rank(), 1-g.Rank()
		out, in, want := noisyRegion(agent, byte(me), large), make([]byte, large), Noise(byte(other), large)
		for round := range lessIfRacing(20) {
			clear(in)
			send, receive := Must(g.StartSend(ctx, other, 0, Slice(out.Bytes()))), Must(g.StartRecv(ctx, other, 0, Slice(in)))
			if me == 0 {
				time.Sleep(time.Duration(round) * 50 * time.Microsecond)
				network.Break(true)
			}
			err = errors.Join(err, ErrOf(receive.Wait()), ErrOf(send.Wait()), equal(in, want), g.Barrier(ctx))
		}
		return err
	})
}
