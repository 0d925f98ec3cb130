package rails_test

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/pcitest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

// poolSize is several chunks for each of a few lanes, and is not the size of a ring.
const poolSize = 3 << 19

const fourChunks = 1 << 20

// A placedNIC is a soft NIC in a generated tree. It counts what it does for pools, and not for rings.
type placedNIC struct {
	nic.Device
	place   nic.Info
	refuses atomic.Bool
	// registering, if set, is called as each registration of a pool begins.
	registering func()
	reaches     func(here, there string) bool

	registrations atomic.Int64
	bytes         atomic.Int64 // that it has read or written one-sidedly, at either end
	queues        *sync.Map    // the NIC of each address
}

func (c *placedNIC) Info() nic.Info {
	info := c.Device.Info()
	info.PCI, info.Gbps = c.place.PCI, c.place.Gbps
	return info
}

func (c *placedNIC) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	if memory.Size != poolSize {
		return c.Device.Register(memory, access)
	}
	if c.refuses.Load() {
		return nil, errors.New("bad address")
	}
	if c.registering != nil {
		c.registering()
	}
	c.registrations.Add(1)
	memory.GPU = nil
	return c.Device.Register(memory, access)
}

func (c *placedNIC) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	q, err := c.Device.NewQueue(wake)
	if err != nil {
		return nil, err
	}
	c.queues.Store(string(q.Address()), c)
	return &countingQueue{Queue: q, here: c}, nil
}

type countingQueue struct {
	nic.Queue
	here, there *placedNIC
	ring        nic.Target // the first key that it imports
	hasRing     bool
}

func (q *countingQueue) Connect(address []byte) error {
	there, _ := q.here.queues.Load(string(address))
	q.there = there.(*placedNIC)
	if q.here.reaches != nil && !q.here.reaches(q.here.place.Name, q.there.place.Name) {
		return errors.New("no route to host")
	}
	return q.Queue.Connect(address)
}

func (q *countingQueue) ImportKey(packed []byte) (nic.Target, error) {
	target, err := q.Queue.ImportKey(packed)
	if !q.hasRing {
		q.ring, q.hasRing = target, true
	}
	return target, err
}

func (q *countingQueue) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (int, error) {
	started, err := q.Queue.Post(id, write, ops, segments)
	for _, op := range ops[:started] {
		for _, s := range segments[:op.Segments] {
			if op.Key != q.ring.Key && s.Size > 8 { // which leaves out the reads that end writes
				q.here.bytes.Add(int64(s.Size))
				q.there.bytes.Add(int64(s.Size))
			}
		}
		segments = segments[op.Segments:]
	}
	return started, err
}

// A softGPU is host memory that passes for a GPU's.
type softGPU struct {
	hook.To[*region.Capabilities]
	region.Device
	memory []byte
	busID  string
}

func (g *softGPU) Size() int64                             { return int64(len(g.memory)) }
func (g *softGPU) Close() error                            { return nil }
func (g *softGPU) BusID() string                           { return g.busID }
func (g *softGPU) ReadAt(b []byte, off int64) (int, error) { return copy(b, g.memory[off:]), nil }

func (g *softGPU) Move(write bool, pieces []store.Piece) error {
	for _, p := range pieces {
		if write {
			copy(g.memory[p.Offset:], p.Memory)
		} else {
			copy(p.Memory, g.memory[p.Offset:])
		}
	}
	return nil
}

func (g *softGPU) Expose() (region.Exposure, error) {
	return region.Exposure{Memory: nic.Memory{Address: hostmem.Address(g.memory), Size: g.Size(), GPU: &nic.GPU{DMABuf: -1}}}, nil
}

// A site is an agent on a generated host.
type site struct {
	*ferry.Agent
	host *pcitest.Host
	nics []*placedNIC
	node int // of the host memory that is registered next
}

// A cluster is two sites, of which the first has connected to the second.
type cluster struct {
	*conformance.Pair
	t           *testing.T
	network     *softnic.Network
	here, there *site
}

// newCluster takes which NICs reach each other, by their names, or nil if all do.
func newCluster(t *testing.T, host *pcitest.Host, reaches func(a, b string) bool, others ...ferry.Transport) *cluster {
	network, queues := new(softnic.Network), new(sync.Map)
	defer func(was reg.Machine) { reg.ThisMachine = was }(reg.ThisMachine)
	newSite := func(name string) *site {
		s := &site{host: host}
		reg.ThisMachine = reg.Machine{Sysfs: host.Sysfs, NodeOf: func([]byte) int { return s.node }}
		s.Agent = conformance.NewAgent(t, name, over(func(netip.Addr) (devices []nic.Device, _ error) {
			for _, info := range host.NICs {
				c := &placedNIC{Device: network.NewDevice(softnic.Options{Name: info.Name}), place: info, reaches: reaches, queues: queues}
				s.nics, devices = append(s.nics, c), append(devices, c)
			}
			return devices, nil
		}, others...))
		return s
	}
	c := &cluster{t: t, network: network, here: newSite("initiator"), there: newSite("owner")}
	c.Pair = conformance.Connect(t, c.here.Agent, c.there.Ticket())
	c.Owner = c.there.Agent
	return c
}

// A pool is a region with its bytes.
type pool struct {
	*ferry.Region
	memory []byte
}

func (s *site) onGPU(gpu int) pool {
	g := &softGPU{memory: make([]byte, poolSize), busID: s.host.GPUs[gpu]}
	g.To = hook.New(&region.Capabilities{Self: g, Path: "gpu", Batcher: g, Device: g})
	return pool{Must(s.Attach(g)), g.memory}
}

func (s *site) onNode(node int) pool {
	s.node = node
	memory := make([]byte, poolSize)
	return pool{Must(s.Register(memory)), memory}
}

func (s *site) nic(name string) *placedNIC {
	return s.nics[slices.IndexFunc(s.nics, func(c *placedNIC) bool { return c.place.Name == name })]
}

// take returns the names of the NICs whose count is not zero, and the total. It resets the counts.
func (s *site) take(count func(*placedNIC) *atomic.Int64) (names []string, total int64) {
	for _, c := range s.nics {
		if n := count(c).Swap(0); n > 0 {
			names, total = append(names, c.place.Name), total+n
		}
	}
	return names, total
}

func moved(c *placedNIC) *atomic.Int64      { return &c.bytes }
func registered(c *placedNIC) *atomic.Int64 { return &c.registrations }

// open shares the owner's pools as one.
func (c *cluster) open(pools ...pool) *ferry.Region {
	var lists []ferry.List
	for _, p := range pools {
		lists = append(lists, p.All())
	}
	share := Must(c.Owner.Share(ferry.Concat(lists...), ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
	Check(c.t, share.Fallback())
	return Must(c.Peer.Open(c.Ctx, share.Name()))
}

// roundTrip writes the start of a pool, with a notification, and reads it back. It returns why either was not zero-copy.
func (c *cluster) roundTrip(mine, theirs pool, remote ferry.List) error {
	c.t.Helper()
	size := remote.Size()
	want := Noise(theirs.memory[0]+1, int(size))
	copy(mine.memory, want)
	write := c.Start(remote, mine.Range(0, size), "written")
	Check(c.t, write.Wait())
	Must(c.Owner.NextNotification(c.Ctx))
	WantBytes(c.t, theirs.memory[:size], want)
	clear(mine.memory)
	read := c.Start(mine.Range(0, size), remote, "")
	Check(c.t, read.Wait())
	WantBytes(c.t, mine.memory[:size], want)
	return errors.Join(write.Fallback(), read.Fallback())
}

// wantRoute checks that copies are zero-copy from the first, and settle on exactly the named NICs.
func (c *cluster) wantRoute(mine, theirs pool, remote ferry.List, here, there string) {
	c.t.Helper()
	var got [2][]string
	Eventually(c.t, "copies from "+here+" to "+there, func() bool {
		Check(c.t, c.roundTrip(mine, theirs, remote))
		settled := true
		for i, s := range []*site{c.here, c.there} {
			names, total := s.take(moved)
			if total != 2*remote.Size() {
				c.t.Fatalf("NICs moved %d bytes, want %d", total, 2*remote.Size())
			}
			want := strings.Fields([]string{here, there}[i])
			if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(want, name) }) {
				got[i], names = nil, nil // the nearest lane was not ready yet
			}
			got[i] = slices.Compact(slices.Sorted(slices.Values(append(got[i], names...))))
			settled = settled && len(got[i]) == len(want)
		}
		return settled
	})
}

func (s *site) wantRegistrations(t *testing.T, want string, each int) {
	t.Helper()
	if names, total := s.take(registered); strings.Join(names, " ") != want || total != int64(each*len(names)) {
		t.Errorf("%d registrations on %v, want %d on each of %s", total, names, each, want)
	}
}

func TestOnADGXEachGPUUsesItsOwnNIC(t *testing.T) {
	c := newCluster(t, pcitest.DGXH100(t), nil)
	mine, theirs := c.here.onGPU(0), c.there.onGPU(5)
	remote := c.open(theirs)
	c.wantRoute(mine, theirs, remote.Range(0, 4096), "mlx5_0", "mlx5_9")
	c.wantRoute(mine, theirs, remote.All(), "mlx5_0", "mlx5_9")
	c.here.wantRegistrations(t, "mlx5_0 mlx5_3", 1)
	c.there.wantRegistrations(t, "mlx5_9 mlx5_10", 2) // the second is the share's
}

func TestOnAP5EachGPUUsesItsFourEFAs(t *testing.T) {
	c := newCluster(t, pcitest.P5(t), nil)
	mine, theirs := c.here.onGPU(1), c.there.onGPU(7)
	const ofGPU1, ofGPU7 = "rdmap96s0 rdmap97s0 rdmap98s0 rdmap99s0", "rdmap198s0 rdmap199s0 rdmap200s0 rdmap201s0"
	c.wantRoute(mine, theirs, c.open(theirs).Range(0, fourChunks), ofGPU1, ofGPU7)
	c.here.wantRegistrations(t, ofGPU1+" rdmap113s0", 1)
	if queues := c.network.Counts().Queues; queues > 2*2*5 {
		t.Errorf("%d queues, for four lanes and the first", queues)
	}
}

func TestAShortCopyIsSpreadOverAllItsNICs(t *testing.T) {
	h := newHosts(t, make(nics, 4), make(nics, 4), 1)
	h.wantInUse(h.here...)
	for range 10 {
		h.network.Stall(true)
		write := h.Start(h.remote.Range(0, fourChunks), h.local.Range(0, fourChunks), "")
		for _, d := range h.here {
			Eventually(t, "each NIC to have a chunk", func() bool { return d.Usage().Posted > 0 })
		}
		h.network.Stall(false)
		wantTransfer(t, write)
	}
}

func TestAContainerUsesTheNearestNICThatItHas(t *testing.T) {
	c := newCluster(t, pcitest.DGXH100(t).Only("mlx5_3", "mlx5_7", "mlx5_10"), nil)
	mine, theirs := c.here.onGPU(4), c.there.onGPU(0)
	c.wantRoute(mine, theirs, c.open(theirs).All(), "mlx5_10", "mlx5_3")
}

func TestTheSpareStandsInForANICThatReachesNothing(t *testing.T) {
	c := newCluster(t, pcitest.DGXH100(t), func(a, b string) bool { return a != "mlx5_4" && b != "mlx5_4" })
	mine, theirs := c.here.onGPU(2), c.there.onGPU(6)
	c.wantRoute(mine, theirs, c.open(theirs).All(), "mlx5_5", "mlx5_10")
	c.here.wantRegistrations(t, "mlx5_4 mlx5_5", 1)
	mine, theirs = c.here.onGPU(6), c.there.onGPU(2)
	c.wantRoute(mine, theirs, c.open(theirs).All(), "mlx5_10", "mlx5_5")
}

func TestWhereRailsAreSeparateNetworksACopyTakesTheSharesRail(t *testing.T) {
	c := newCluster(t, pcitest.DGXH100(t), func(a, b string) bool { return a == b })
	mine, theirs := c.here.onGPU(0), c.there.onGPU(5)
	c.wantRoute(mine, theirs, c.open(theirs).All(), "mlx5_9", "mlx5_9")
}

// Pinning a large pool can take longer than a peer waits for a new link.
func TestALinkIsReplacedWhileAPoolIsBeingRegisteredForIt(t *testing.T) {
	c := newCluster(t, pcitest.FlatVM(t, 4, 4), func(a, b string) bool { return a == b })
	mine, theirs := c.here.onGPU(0), c.there.onGPU(2)
	began, mayEnd := make(chan struct{}), make(chan struct{})
	end := sync.OnceFunc(func() { close(mayEnd) })
	defer end()
	c.here.nic("mlx5_2").registering = func() {
		close(began)
		<-mayEnd
	}
	copy(theirs.memory, Noise(1, poolSize))
	read := c.Start(mine.All(), c.open(theirs).All(), "")
	Await(t, began, "the registration to begin")
	c.network.Break(true)
	Check(t, c.Peer.Notify(c.Ctx, []byte("relinked")))
	end()
	Check(t, read.Wait())
	WantBytes(t, mine.memory, theirs.memory)
}

func TestACopyThatNoNICCanMakeSaysSo(t *testing.T) {
	c := newCluster(t, pcitest.FlatVM(t, 4, 4), func(a, b string) bool { return a == b && a < "mlx5_2" })
	mine, theirs := c.here.onGPU(0), c.there.onGPU(2)
	WantError(t, c.roundTrip(mine, theirs, c.open(theirs).All()), nil, "no NIC that has the share's keys can be reached")
}

func TestHostMemoryUsesItsNodesNICs(t *testing.T) {
	c := newCluster(t, pcitest.DGXH100(t), nil)
	mine, theirs := c.here.onNode(1), c.there.onNode(1)
	const node1 = "mlx5_6 mlx5_9 mlx5_10 mlx5_11"
	c.wantRoute(mine, theirs, c.open(theirs).Range(0, fourChunks), node1, node1)
	c.here.wantRegistrations(t, "mlx5_0 "+node1, 1)
}

func TestEachPartOfAShareUsesItsOwnNICs(t *testing.T) {
	c := newCluster(t, pcitest.FlatVM(t, 4, 4), nil)
	theirs := []pool{c.there.onGPU(1), c.there.onGPU(3)}
	mine := []pool{c.here.onGPU(1), c.here.onGPU(3)}
	remote := c.open(theirs...)
	c.wantRoute(mine[0], theirs[0], remote.Range(0, poolSize), "mlx5_1", "mlx5_1")
	c.wantRoute(mine[1], theirs[1], remote.Range(poolSize, poolSize), "mlx5_3", "mlx5_3")
}

func TestACopyThatSpansGPUsIsSplit(t *testing.T) {
	const block = 2048
	// Each side takes a block from each of its pools in turn, but only the first quarter of the second pool.
	interleave := func(first, second ferry.List) ferry.List {
		var blocks []ferry.List
		for i := range first.Len() / 4 {
			blocks = append(blocks, first.Slice(4*i, 4*i+4), second.Slice(i, i+1))
		}
		return ferry.Concat(blocks...)
	}
	for name, share := range map[string]func(c *cluster, first, second pool) ferry.List{
		"one share": func(c *cluster, first, second pool) ferry.List {
			blocks := c.open(first, second).Blocks(block)
			return interleave(blocks.Slice(0, blocks.Len()/2), blocks.Slice(blocks.Len()/2, blocks.Len()))
		},
		"two shares": func(c *cluster, first, second pool) ferry.List {
			return interleave(c.open(first).Blocks(block), c.open(second).Blocks(block))
		},
		"exposed regions": func(c *cluster, first, second pool) ferry.List {
			Check(c.t, errors.Join(first.Expose(), second.Expose()))
			share := Must(c.Owner.Share(interleave(first.Blocks(block), second.Blocks(block)), ferry.ShareOptions{Access: ferry.Read}))
			return Must(c.Peer.Open(c.Ctx, share.Name())).All()
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, pcitest.FlatVM(t, 8, 8), nil)
			mine, theirs := []pool{c.here.onGPU(0), c.here.onGPU(2)}, []pool{c.there.onGPU(6), c.there.onGPU(4)}
			local, remote := interleave(mine[0].Blocks(block), mine[1].Blocks(block)), share(c, theirs[0], theirs[1])
			request := Must(c.here.Prepare(local, remote))
			for seed := range byte(2) {
				copy(theirs[0].memory, Noise(seed, poolSize))
				copy(theirs[1].memory, Noise(seed+2, poolSize/4))
				Check(t, request.Start(c.Ctx, ferry.CopyOptions{}))
				wantTransfer(t, request)
				WantBytes(t, mine[0].memory, theirs[0].memory)
				WantBytes(t, mine[1].memory, theirs[1].memory)
			}
			got := []int64{c.here.nics[0].bytes.Load(), c.there.nics[6].bytes.Load(), c.here.nics[2].bytes.Load(), c.there.nics[4].bytes.Load()}
			if !slices.Equal(got, []int64{2 * poolSize, 2 * poolSize, poolSize / 2, poolSize / 2}) {
				t.Errorf("the nearest NICs moved %v bytes", got)
			}
		})
	}
}

func TestASplitWriteNotifiesOnlyIfEveryPartArrives(t *testing.T) {
	c := newCluster(t, pcitest.FlatVM(t, 4, 4), nil)
	mine, theirs := c.here.onGPU(0), []pool{c.there.onGPU(1), c.there.onGPU(3)}
	first, second := c.open(theirs[0]), c.open(theirs[1])
	halves := func(size int64) ferry.List { return ferry.Concat(first.Range(0, size/2), second.Range(0, size/2)) }
	copy(mine.memory, Noise(1, poolSize))
	request := c.Start(halves(poolSize), mine.All(), "both")
	Must(c.Owner.NextNotification(c.Ctx))
	WantBytes(t, slices.Concat(theirs[0].memory[:poolSize/2], theirs[1].memory[:poolSize/2]), mine.memory)
	wantTransfer(t, request)
	wantTransfer(t, c.Start(halves(2048), mine.Range(0, 2048), ""), "near different NICs")

	Check(t, theirs[1].Close())
	WantError(t, c.Start(halves(poolSize), mine.All(), "one").Wait(), ferry.ErrRevoked)
	Check(t, c.Start(first.All(), mine.All(), "next").Wait())
	if got := Must(c.Owner.NextNotification(c.Ctx)); string(got.Data) != "next" {
		t.Errorf("got %q", got.Data)
	}
}

func TestARefusalLeavesTheOtherNICs(t *testing.T) {
	c := newCluster(t, pcitest.FlatVM(t, 4, 4), nil)
	c.here.nic("mlx5_1").refuses.Store(true)
	c.there.nic("mlx5_1").refuses.Store(true)
	mine, theirs := c.here.onGPU(1), c.there.onGPU(1)
	c.here.wantRegistrations(t, "mlx5_2 mlx5_3", 1)
	c.wantRoute(mine, theirs, c.open(theirs).All(), "mlx5_2", "mlx5_2")

	c.there.nic("mlx5_2").refuses.Store(true) // only the share's key
	c.wantRoute(mine, theirs, c.open(theirs).All(), "mlx5_2", "mlx5_3")
}

func TestCopiesGoOnWhenTheNearestNICAndTheSpareFail(t *testing.T) {
	for name, exposed := range map[string]bool{"keyed": false, "exposed": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, pcitest.FlatVM(t, 4, 4), nil)
			mine, theirs := c.here.onGPU(0), c.there.onGPU(2)
			if exposed {
				Check(t, errors.Join(mine.Expose(), theirs.Expose()))
			}
			remote := c.open(theirs).All()
			Check(t, c.roundTrip(mine, theirs, remote))
			lower := func(down bool) {
				for _, n := range []*placedNIC{c.there.nics[2], c.there.nics[3]} {
					n.Device.(*softnic.Device).Lower(down)
				}
			}
			lower(true)
			Eventually(t, "copies as frames", func() bool {
				why := c.roundTrip(mine, theirs, remote)
				return why != nil && strings.Contains(why.Error(), "no NIC that has the share's keys can be reached")
			})
			lower(false)
			Eventually(t, "copies to be zero-copy again", func() bool { return c.roundTrip(mine, theirs, remote) == nil })
		})
	}
}
