package verbs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/driver/dl"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// This file has Data Direct. Some ConnectX NICs have a second PCI function, under a switch that they share with a GPU. The
// GPU's data can go that way, and not through the CPU. Completions still go through the first function, so they may
// overtake the data.

var (
	getDirectPath = function{name: "mlx5dv_get_data_direct_sysfs_path"}
	regDirectMR   = function{name: "mlx5dv_reg_dmabuf_mr"}
)

var loadMLX5 = sync.OnceValue(func() error {
	return dl.Load("libmlx5.so.1", dl.Symbols{getDirectPath.name: &getDirectPath.address, regDirectMR.name: &regDirectMR.address}, nil)
})

var pciDevices = "/sys/bus/pci/devices"

// directFunction returns the PCI address of a NIC's Data Direct function, if it has one.
func directFunction(context uintptr) string {
	var path [unix.PathMax]byte
	if loadMLX5() != nil || getDirectPath.do(context, uintptr(unsafe.Pointer(&path)), uintptr(len(path)-1)) != nil {
		return ""
	}
	return nic.PCIAddress(filepath.Join("/sys", unix.ByteSliceToString(path[:])))
}

// rootPort returns the path of the topmost bridge above a PCI device, or nothing.
func rootPort(address string) string {
	path, _ := filepath.EvalSymlinks(filepath.Join(pciDevices, address))
	before, below, _ := strings.Cut(path, "/pci")
	if parts := strings.Split(below, "/"); len(parts) > 2 {
		return before + "/pci" + parts[0] + "/" + parts[1]
	}
	return ""
}

// A directPath is a device's Data Direct function.
type directPath struct {
	function string // its PCI address
	rootPort string
	sink     nic.Target // where flushes write
	keys     sync.Map   // the local keys that go this way

	// Only the first GPU under that port goes this way, so that one flush does for a whole post.
	first sync.Once
	gpu   string
}

// flushTrialTimeout is far more than a write takes that never leaves the NIC.
const flushTrialTimeout = 2 * time.Second

// openDirect leaves the device without Data Direct if it fails, as it does where a flush would.
func (d *device) openDirect(function string) error {
	root := rootPort(function)
	if root == "" {
		return fmt.Errorf("sysfs does not show where its PCI function %s is", function)
	}
	page, err := hostmem.Alloc(os.Getpagesize())
	if err != nil {
		return err
	}
	d.add(func() error { return hostmem.Free(page) })
	memory := nic.Memory{Address: hostmem.Address(page), Size: 1}
	sink, err := d.Register(memory, nic.LocalWrite|nic.RemoteWrite|nic.Ordered)
	if err != nil {
		return err
	}
	d.add(sink.Close)
	path := &directPath{function: function, rootPort: root, sink: sink.(*registration).remote}
	if err := d.tryFlush(path.sink, nic.Segment{Address: uint64(memory.Address), Size: 1, Local: sink.Local()}); err != nil {
		return fmt.Errorf("a queue cannot write to itself: %w", err)
	}
	d.direct = path
	return nil
}

// tryFlush writes, since a queue connects to itself even on a NIC that drops such packets.
func (d *device) tryFlush(sink nic.Target, from nic.Segment) (err error) {
	wake := make(chan struct{}, 1)
	q, err := d.newLoopback(wake)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, q.Close()) }()
	if _, err := q.Post(0, true, []nic.Op{{Target: sink, Segments: 1}}, []nic.Segment{from}); err != nil {
		return err
	}
	for timeout := time.After(flushTrialTimeout); ; {
		if n, err := q.Poll(make([]nic.Event, 1)); n > 0 || err != nil {
			return err
		}
		if !q.Sleep() {
			continue
		}
		select {
		case <-wake:
		case <-timeout:
			return fmt.Errorf("nothing has come of it in %v", flushTrialTimeout)
		}
	}
}

func (p *directPath) reaches(gpu *nic.GPU) bool {
	if p == nil || gpu == nil || gpu.PCIeDMABuf == nil || rootPort(gpu.PCI) != p.rootPort {
		return false
	}
	p.first.Do(func() { p.gpu = gpu.PCI })
	return p.gpu == gpu.PCI
}

// registerDirect returns zero if the memory has to go the ordinary way, as it does unless it starts on a page.
func (d *device) registerDirect(owner *cleanup, memory nic.Memory, base, flags uintptr) uintptr {
	if !d.direct.reaches(memory.GPU) {
		return 0
	}
	fd, err := memory.GPU.PCIeDMABuf()
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Close(fd) }() // the registration has its own reference
	region, err := owner.own(&regDirectMR, &deregMR, d.domain, uintptr(memory.GPU.Offset), uintptr(memory.Size), base, uintptr(fd), flags, accessDataDirect)
	if err != nil {
		return 0
	}
	local := at[ibvMR](region).lkey
	d.direct.keys.Store(local, nil)
	owner.add(func() error {
		d.direct.keys.Delete(local)
		return nil
	})
	return region
}

func (d *device) newLoopback(wake chan<- struct{}) (nic.Queue, error) {
	q, err := d.newPlainQueue(wake)
	if err != nil {
		return nil, err
	}
	if err := q.Connect(q.Address()); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

// A directQueue keeps a read from being done while its bytes are on their way to the GPU. Once the NIC has completed it,
// a loopback queue writes one of those bytes to the sink. Fetching that byte cannot overtake the others.
//
// A peer's writes need nothing here, since it reads them back: see [nic.Batch.ReadBack].
type directQueue struct {
	nic.Queue
	path     *directPath
	loopback nic.Queue
	flush    [1]nic.Op

	posts []directPost // that have yet to complete, which they do in order
	due   []directPost // that have completed, and wait for room in the loopback queue
}

type directPost struct {
	id   uint32
	last [1]nic.Segment // a byte that it reads through Data Direct, or zero
}

func (d *device) newDirectQueue(q nic.Queue, wake chan<- struct{}) (nic.Queue, error) {
	loopback, err := d.newLoopback(wake)
	if err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return &directQueue{Queue: q, path: d.direct, loopback: loopback, flush: [1]nic.Op{{Target: d.direct.sink, Segments: 1}}}, nil
}

func (q *directQueue) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (int, error) {
	started, err := q.Queue.Post(id, write, ops, segments)
	if started == 0 {
		return 0, err
	}
	post := directPost{id: id}
	if !write {
		used := 0
		for _, op := range ops[:started] {
			used += op.Segments
		}
		post.last[0] = q.path.lastByte(segments[:used])
	}
	q.posts = append(q.posts, post)
	return started, err
}

func (p *directPath) lastByte(segments []nic.Segment) nic.Segment {
	for i := len(segments) - 1; i >= 0; i-- {
		s := segments[i]
		if i+1 < len(segments) && s.Local == segments[i+1].Local {
			continue
		}
		if _, direct := p.keys.Load(s.Local); direct {
			return nic.Segment{Address: s.Address + uint64(s.Size) - 1, Size: 1, Local: s.Local}
		}
	}
	return nic.Segment{}
}

func (q *directQueue) Signal(id uint32, to nic.Target, from nic.Segment, number uint32) (bool, error) {
	started, err := q.Queue.Signal(id, to, from, number)
	if started {
		q.posts = append(q.posts, directPost{id: id})
	}
	return started, err
}

func (q *directQueue) Poll(events []nic.Event) (n int, err error) {
	n, err = q.loopback.Poll(events)
	if err != nil {
		return n, err
	}
	polled, err := q.Queue.Poll(events[n:])
	completed := 0
	for _, e := range events[n : n+polled] {
		if e.Kind == nic.Done {
			completed++
			if post := q.posts[completed-1]; post.last[0].Size > 0 {
				q.due = append(q.due, post)
				continue
			}
		}
		events[n] = e
		n++
	}
	q.posts = q.posts[:copy(q.posts, q.posts[completed:])]
	if err != nil {
		return n, err
	}
	return n, q.postDue()
}

func (q *directQueue) postDue() (err error) {
	posted := 0
	for started := 1; started > 0 && posted < len(q.due); posted += started {
		started, err = q.loopback.Post(q.due[posted].id, true, q.flush[:], q.due[posted].last[:])
	}
	q.due = q.due[:copy(q.due, q.due[posted:])]
	return err
}

func (q *directQueue) Sleep() bool { return q.Queue.Sleep() && q.loopback.Sleep() }

func (q *directQueue) Close() error { return errors.Join(q.Queue.Close(), q.loopback.Close()) }
