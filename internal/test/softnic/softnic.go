// Package softnic has fake RDMA NICs for tests, within one process. They do all that the contract allows and real ones
// seldom do: operations run in any order, limits are small, keys are reused at once, and writes can stay in the target's
// NIC after they have completed. Misuse of the contract panics.
package softnic

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// A Network joins devices. One lock covers them all, so each operation happens at once.
type Network struct {
	mu      sync.Mutex
	queues  map[uint64]*queue
	serial  uint64
	stalled bool
	counts  Counts
	delayed []delayedWrite
}

// Counts are a network's totals.
type Counts struct {
	Queues, Registrations int
	Deregistrations       int
	Operations, Segments  int // that have been posted, but for signals
	Sleeps                int
	Imports, Releases     int // of remote keys
}

// Counts returns the totals so far.
func (n *Network) Counts() Counts {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.counts
}

// Stall holds back every operation but signals, or lets them go on.
func (n *Network) Stall(stalled bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stalled = stalled
	for _, q := range n.queues {
		q.wakeWorker()
	}
}

// Break fails the queues that have ever sent signals, or else those that have not.
func (n *Network) Break(signalling bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, q := range n.queues {
		if q.signalling == signalling {
			q.fail(errors.New("the cable was pulled"))
		}
	}
}

// Options describe a device.
type Options struct {
	Name        string
	QueueBound  bool
	Irrevocable nic.Access
	// Buffers keeps each write in the NIC, until the next read or signal reaches that NIC.
	Buffers       bool
	Unreachable   bool // nothing reaches it
	Switch        int  // it reaches only the devices on the same one
	MTU           int  // of its switch, which drops a longer packet. A NIC's have up to 4,096 bytes. Zero is no limit
	MaxQueues     int  // that are open at once, or zero for no limit
	Address       netip.Prefix
	Manual        bool  // it claims to be. Its operations make progress all the same
	Polled        bool  // as on EFA, only a timer of 2 ms wakes a queue's user
	MaxRegistered int64 // bytes, or zero for no limit
	KeySize       int   // of a packed key, at least 16, which is the default
	MaxImports    int   // that a queue holds at once, or zero for no limit
}

// A Device is a nic.Device.
type Device struct {
	nic.Watchers
	network    *Network
	options    Options
	byKey      []*registration // by key
	registered int64
	queues     int
	moved      int64
	imports    int      // not yet released
	buffered   []func() // the writes that it buffers
}

// NewDevice returns a device on the network.
func (n *Network) NewDevice(options Options) *Device { return &Device{network: n, options: options} }

// Info implements nic.Device.
func (d *Device) Info() nic.Info {
	return nic.Info{
		Name: cmp.Or(d.options.Name, "soft"), MaxSegments: 3, MaxReadSegments: 2, MaxMessage: 100_000,
		Address: d.options.Address, Manual: d.options.Manual || d.options.Polled, Polled: d.options.Polled,
		Delivers: !d.options.Buffers, KeysOutliveClose: true, QueueBound: d.options.QueueBound, Irrevocable: d.options.Irrevocable,
	}
}

// Close implements nic.Device.
func (d *Device) Close() error {
	d.network.mu.Lock()
	defer d.network.mu.Unlock()
	if d.registered > 0 || d.queues > 0 || d.imports > 0 {
		return fmt.Errorf("%s was closed with %d bytes registered, %d queues and %d imported keys", d.Info().Name, d.registered, d.queues, d.imports)
	}
	return nil
}

// Register implements nic.Device.
func (d *Device) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	if d.options.QueueBound {
		panic("softnic: a registration that is bound to no queue")
	}
	return d.register(memory, access)
}

func (d *Device) register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	d.network.mu.Lock()
	defer d.network.mu.Unlock()
	switch most := d.options.MaxRegistered; {
	case memory.Size <= 0 || memory.GPU != nil:
		return nil, errors.New("the NIC cannot reach that memory")
	case most > 0 && d.registered+memory.Size > most:
		return nil, errs.New(errs.ErrLimit, "the locked-memory limit")
	}
	r := &registration{device: d, memory: memory, access: access, key: slices.Index(d.byKey, nil)}
	if r.key < 0 {
		r.key, d.byKey = len(d.byKey), append(d.byKey, nil)
	}
	d.byKey[r.key] = r
	d.registered += memory.Size
	d.network.counts.Registrations++
	return r, nil
}

// lookUp returns registered memory, or nil.
func (d *Device) lookUp(key, address uint64, size uint32, access nic.Access) []byte {
	if key >= uint64(len(d.byKey)) || d.byKey[key] == nil {
		return nil
	}
	r := d.byKey[key]
	if off := address - uint64(r.memory.Address); r.access&access != access || off > uint64(r.memory.Size) || off+uint64(size) > uint64(r.memory.Size) {
		return nil
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}

func (d *Device) drain() {
	for _, write := range d.buffered {
		write()
	}
	d.buffered = nil
}

type registration struct {
	device *Device
	memory nic.Memory
	access nic.Access
	key    int
}

func (r *registration) Local() uint32 { return uint32(r.key) }

func (r *registration) PackKey() []byte {
	return packKey(nic.Target{Address: uint64(r.memory.Address), Key: uint64(r.key)}, r.device.options.KeySize)
}

func (r *registration) Close() error {
	d := r.device
	d.network.mu.Lock()
	defer d.network.mu.Unlock()
	if d.byKey[r.key] != r {
		panic("softnic: a registration is closed twice")
	}
	d.drain()
	d.byKey[r.key] = nil
	d.registered -= r.memory.Size
	d.network.counts.Deregistrations++
	return nil
}

// pick removes one of the first few operations. That reorders them, but starves none for long.
func pick(ops *[]operation) operation {
	i := rand.N(min(len(*ops), 4))
	op := (*ops)[i]
	*ops = slices.Delete(*ops, i, i+1)
	return op
}
