package rails_test

import (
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
	return nic.Info{Name: "dry", MaxSegments: 16, MaxReadSegments: 16, MaxMessage: 1 << 30}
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

// dryRead prepares a read of random blocks from each layer of one pool into another.
func dryRead(t testing.TB, blocksInLayer, picked int) (transfer func()) {
	network := new(softnic.Network)
	p := conformance.Harness{Config: func() ferry.Config {
		return over(func(netip.Addr) ([]nic.Device, error) {
			return []nic.Device{&dryNIC{Device: network.NewDevice(softnic.Options{})}}, nil
		})
	}}.NewPair(t)
	pool := func(agent *ferry.Agent) ferry.List {
		regions := make([]ferry.List, layers)
		for i := range regions {
			regions[i] = Must(agent.Alloc(int64(blocksInLayer) * blockSize)).Blocks(blockSize)
		}
		return ferry.Concat(regions...)
	}
	pick := func(blocks ferry.List) ferry.List {
		var indices []int
		ids := rand.Perm(blocksInLayer)[:picked]
		for layer := range layers {
			for _, id := range ids {
				indices = append(indices, layer*blocksInLayer+id)
			}
		}
		return blocks.Pick(indices)
	}
	_, remote := p.Share(pool(p.Owner))
	request := Must(p.Initiator.Prepare(pick(pool(p.Initiator)), pick(remote.Blocks(blockSize))))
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
