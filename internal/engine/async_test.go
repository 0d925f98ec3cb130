package engine

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func wholeOf(r *Region) *list.List { return list.Range(r.Region, 0, r.Size) }

// shareByDescriptor shares the memory, and returns its descriptor, encoded and parsed again.
func shareByDescriptor(owner *Agent, memory []byte) (*Share, wire.Descriptor) {
	share := Must(owner.Share(wholeOf(Must(owner.Register(memory))), ShareOptions{Readable: true}))
	return share, Must(wire.ParseDescriptor(share.Descriptor().Append(nil)))
}

func startRead(t *testing.T, p *Peer, descriptor wire.Descriptor, notification []byte) (*Request, []byte) {
	got := make([]byte, descriptor.Size)
	r := Must(p.agent.Prepare(wholeOf(Must(p.agent.Register(got))), wholeOf(p.OpenDescriptor(descriptor))))
	Check(t, r.Start(Context(t), notification))
	return r, got
}

// stalledTicket returns the owner's ticket by way of a proxy that passes nothing on until it is resumed.
func stalledTicket(t *testing.T, owner *Agent) (string, *fault.Proxy) {
	proxy := Must(fault.NewProxy(owner.Addr()))
	t.Cleanup(proxy.Close)
	proxy.StallAfter(0)
	return proxy.Reroute(owner.Ticket()), proxy
}

func TestTransfersQueueAfterConnectAsyncUntilEitherSideMakesALink(t *testing.T) {
	for _, size := range []int{100, 2 << 20} {
		for _, ownerDials := range []bool{false, true} {
			owner, reader := newAgent(t), newAgent(t)
			_, descriptor := shareByDescriptor(owner, Noise(1, size))
			ticket, proxy := stalledTicket(t, owner)
			peer := Must(reader.ConnectAsync(ticket, owner.Name()))
			r, got := startRead(t, peer, descriptor, []byte("first"))
			posted := Must(peer.StartNotify(Context(t), ApplicationChannel, []byte("second")))
			WantPending(t, r.Done(), "the read")

			if ownerDials {
				Must(owner.Connect(Context(t), reader.Ticket()))
			} else {
				proxy.Resume()
			}
			Check(t, errors.Join(r.Wait(), posted.Wait()))
			WantBytes(t, got, Noise(1, size))
			for _, want := range []string{"first", "second"} {
				WantBytes(t, Must(owner.NextNotification(Context(t), ApplicationChannel)).Data, []byte(want))
			}
			if again := Must(reader.Connect(Context(t), owner.Ticket())); again != peer || r.Stats().Path != "tcp" {
				t.Errorf("Connect gave %p for %p, and the path is %q", again, peer, r.Stats().Path)
			}
		}
	}
}

func TestConcurrentConnectAndConnectAsyncKeepOnePeerEach(t *testing.T) {
	for round := range 40 {
		agents := []*Agent{newAgent(t), newAgent(t)}
		var async, connected [2]*Peer
		var all sync.WaitGroup
		for i, a := range agents {
			other := agents[1-i]
			all.Go(func() {
				time.Sleep(time.Duration(i*round) * 50 * time.Microsecond) // to meet each step of the other's set-up
				async[i] = Must(a.ConnectAsync(other.Ticket(), other.Name()))
			})
			if round%2 == 0 {
				all.Go(func() { connected[i] = Must(a.Connect(Context(t), other.Ticket())) })
			}
		}
		all.Wait()
		for i, p := range async {
			Check(t, p.Notify(Context(t), ApplicationChannel, nil))
			from := Must(agents[1-i].NextNotification(Context(t), ApplicationChannel)).From
			if from != async[1-i] || (connected[i] != nil && connected[i] != p) {
				t.Fatalf("round %d: one instance has two peers", round)
			}
		}
		Check(t, errors.Join(agents[0].Close(), agents[1].Close()))
	}
}

func TestAConnectAsyncThatFailsLosesThePeerWithTheReason(t *testing.T) {
	owner, closed := newAgent(t), newAgent(t)
	Check(t, closed.Close())
	silent, _ := stalledTicket(t, owner)
	for _, c := range []struct{ ticket, name, reason string }{
		{closed.Ticket(), "agent", "refused"},
		{strings.Replace(closed.Ticket(), closed.Addr(), owner.Addr(), 1), "agent", errs.ErrDenied.Error()},
		{owner.Ticket(), "another", `named "agent"`},
		{silent, "agent", "no answer"},
	} {
		config := owner.config
		if c.ticket == silent {
			config.PeerTimeout = Pause
		}
		reader := Must(NewAgent(config))
		peer := Must(reader.ConnectAsync(c.ticket, c.name))
		WantError(t, peer.Notify(Context(t), ApplicationChannel, nil), errs.ErrPeerLost, c.reason)
		Check(t, reader.Close())
	}
	WantError(t, ErrOf(owner.ConnectAsync(owner.Addr(), "agent")), errs.ErrDenied, "not a ticket")
	WantError(t, ErrOf(closed.ConnectAsync(owner.Ticket(), "agent")), errs.ErrClosed)
}

func TestAPeerCanBeClosedBeforeItsFirstLinkAndConnectedAgain(t *testing.T) {
	owner, reader := newAgent(t), newAgent(t)
	_, descriptor := shareByDescriptor(owner, Noise(1, 100))
	ticket, _ := stalledTicket(t, owner)
	peer := Must(reader.ConnectAsync(ticket, "agent"))
	r, _ := startRead(t, peer, descriptor, nil)
	peer.Close()
	WantError(t, r.Wait(), errs.ErrClosed)

	for _, a := range []*Agent{reader, owner} { // an agent may connect to itself
		r, got := startRead(t, Must(a.ConnectAsync(owner.Ticket(), "agent")), descriptor, nil)
		Check(t, r.Wait())
		WantBytes(t, got, Noise(1, 100))
	}
}

func TestAStaleOrFalseDescriptorReachesNothing(t *testing.T) {
	owner := newAgent(t)
	share, descriptor := shareByDescriptor(owner, Noise(1, 100))
	peer := Must(newAgent(t).ConnectAsync(owner.Ticket(), "agent"))
	larger := descriptor
	larger.Size++
	r, _ := startRead(t, peer, larger, nil)
	WantError(t, r.Wait(), errs.ErrRange)
	share.Close()
	r, _ = startRead(t, peer, descriptor, nil)
	WantError(t, r.Wait(), errs.ErrRevoked)
}

func TestATransferThatKeepsItsPlaceIsWhollyIssuedBeforeALaterOne(t *testing.T) {
	const size = 1 << 20
	owner, initiator := newAgent(t), newAgent(t, oneLane{})
	p := Must(initiator.Connect(Context(t), owner.Ticket()))
	share := Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Readable: true}))
	remote, local := p.OpenDescriptor(share.Descriptor()).Region, Must(initiator.Alloc(size)).Region
	read := func(times int) *Request {
		r := Must(initiator.Prepare(list.Strided(local, 0, size, 0, times), list.Strided(remote, 0, size, 0, times)))
		r.KeepPlace()
		Check(t, r.Start(Context(t), nil))
		return r
	}
	endless, later := read(1<<24), read(8)
	Eventually(t, "the first to get far", func() bool { return endless.Stats().Bytes > 64*size })
	if got := later.Stats().Bytes; got != 0 {
		t.Errorf("the later transfer has moved %d bytes", got)
	}
	endless.Close()
	Check(t, later.Wait())
}
