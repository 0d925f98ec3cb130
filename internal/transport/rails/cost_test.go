package rails_test

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/driver/verbs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A dryNIC's RMA queues build libibverbs' work requests, and drop them.
type dryNIC struct {
	nic.Device
	queues int
}

func (d *dryNIC) Info() nic.Info {
	return nic.Info{Name: "dry", MaxSegments: 16, MaxReadSegments: 16, MaxMessage: d.Device.Info().MaxMessage}
}

func (d *dryNIC) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	d.queues++
	if d.queues%2 == 0 { // a lane makes its ring's first
		return dryQueue{verbs.DryQueue()}, nil
	}
	return d.Device.NewQueue(wake)
}

// A dryQueue takes the soft NIC's keys, which are not those of libibverbs.
type dryQueue struct{ nic.Queue }

func (dryQueue) ImportKey(packed []byte) (nic.Target, error) { return nic.UnpackTarget(packed, 8) }

const layers, blockSize = 160, 4096

func dryPair(t testing.TB) (*softnic.Network, *conformance.Pair) {
	network := new(softnic.Network)
	return network, conformance.Harness{Config: func() ferry.Config {
		return over(func(netip.Addr) ([]nic.Device, error) {
			return []nic.Device{&dryNIC{Device: network.NewDevice(softnic.Options{})}}, nil
		})
	}}.NewPair(t)
}

// newPool returns the blocks of a region for each layer.
func newPool(t testing.TB, agent *ferry.Agent, blocksInLayer int, exposed bool) ferry.List {
	regions := make([]ferry.List, layers)
	for i := range regions {
		region := Must(agent.Alloc(int64(blocksInLayer) * blockSize))
		if exposed {
			Check(t, region.Expose())
		}
		regions[i] = region.Blocks(blockSize)
	}
	return ferry.Concat(regions...)
}

// pick returns the same random blocks of each layer.
func pick(blocks ferry.List, picked int) ferry.List {
	var indices []int
	blocksInLayer := blocks.Len() / layers
	ids := rand.Perm(blocksInLayer)[:picked]
	for layer := range layers {
		for _, id := range ids {
			indices = append(indices, layer*blocksInLayer+id)
		}
	}
	return blocks.Pick(indices)
}

// dryRead prepares a read of random blocks from each layer of one pool into another.
func dryRead(t testing.TB, blocksInLayer, picked int) (transfer func()) {
	_, p := dryPair(t)
	_, remote := p.Share(newPool(t, p.Owner, blocksInLayer, false))
	request := Must(p.Initiator.Prepare(pick(newPool(t, p.Initiator, blocksInLayer, false), picked), pick(remote.Blocks(blockSize), picked)))
	return func() {
		Check(t, request.Start(p.Ctx, ferry.CopyOptions{}))
		Check(t, request.Wait())
		Check(t, request.Fallback())
	}
}

func TestPostingAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector allocates")
	}
	if allocations := testing.AllocsPerRun(20, dryRead(t, 256, 64)); allocations > 0 {
		t.Errorf("%v allocations for each transfer", allocations)
	}
}

// BenchmarkCostPerPiece is the headline shape, through the public API and one NIC, up to the call into libibverbs.
func BenchmarkCostPerPiece(b *testing.B) {
	const picked = 512
	transfer := dryRead(b, 8192, picked)
	transfer()
	b.ReportAllocs()
	for b.Loop() {
		transfer()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*layers*picked), "ns/piece")
}

// BenchmarkASharePerRequest is the same shape. It times all that both agents do for a request once they have their lists:
// with a share of its own, that includes making, opening and closing it.
func BenchmarkASharePerRequest(b *testing.B) {
	const blocksInLayer, picked = 1024, 512
	for _, c := range []struct {
		name   string
		own    bool
		access ferry.Access
	}{
		{"read/whole pool", false, ferry.Read},
		{"read/own share", true, ferry.Read},
		{"write/whole pool", false, ferry.Write},
		{"write/own share", true, ferry.Write},
	} {
		b.Run(c.name, func(b *testing.B) {
			network, p := dryPair(b)
			pool := newPool(b, p.Owner, blocksInLayer, c.own)
			mine, theirs := pick(newPool(b, p.Initiator, blocksInLayer, c.own), picked), pick(pool, picked)
			p.Ctx = b.Context() // making the pools may have used up the pair's
			transfer := func(remote ferry.List) {
				dst, src := mine, remote
				if c.access == ferry.Write {
					dst, src = src, dst
				}
				request := p.Start(dst, src, "")
				Check(b, errors.Join(request.Wait(), request.Fallback(), request.Close()))
			}
			serve := func() {
				share := Must(p.Owner.Share(theirs, ferry.ShareOptions{Access: c.access}))
				remote := Must(p.Peer.Open(p.Ctx, share.Name()))
				transfer(remote.All())
				Check(b, errors.Join(remote.Close(), share.Close()))
			}
			if !c.own {
				_, remote := p.Share(pool)
				blocks := pick(remote.Blocks(blockSize), picked)
				serve = func() { transfer(blocks) }
			}
			serve()
			before := network.Counts().Registrations
			b.ReportAllocs()
			for b.Loop() {
				serve()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*layers*picked), "ns/piece")
			b.ReportMetric(float64(network.Counts().Registrations-before)/float64(b.N), "registrations/op")
		})
	}
}
