package verbs

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// A qpSize is the size of a queue pair.
type qpSize struct {
	depth    int // of sends, and of receives
	segments int
	inline   int // bytes that a request can hold inline, which saves the NIC a read of memory
}

// qpSizes are tried in turn. No query gives the inline limit, and a NIC may not allow all its limits at once.
var qpSizes = []qpSize{{1024, 16, 220}, {1024, 16, 64}, {1024, 8, 0}, {256, 4, 0}, {64, 1, 0}}

func (s qpSize) within(limits ibvDeviceAttr) qpSize {
	return qpSize{min(s.depth, int(limits.maxQPWR), int(limits.maxCQE)/2), min(s.segments, int(limits.maxSGE)), s.inline}
}

// largestMessage fits any int, and is far more than it takes to fill a link.
const largestMessage = 1 << 30

var errFatal = errors.New("the NIC has failed, or has been removed")

type device struct {
	cleanup
	nic.Watchers
	options  Options
	port     atomic.Pointer[port] // as it was when last usable, if it has been
	qpSize   qpSize
	context  uintptr
	domain   uintptr
	direct   *directPath // or nil
	noDirect error       // why a NIC that has Data Direct reaches GPUs the ordinary way
	gpuKeys  sync.Map    // the local keys of memory that the CPU cannot read

	// health ends with a fatal event, after which completions may never come.
	health context.Context
	fail   context.CancelFunc
}

func newDevice(p port, options Options) (*device, error) {
	d := &device{options: options}
	d.port.Store(&p)
	d.health, d.fail = context.WithCancel(context.Background())
	if err := d.open(); err != nil {
		_ = d.Close()
		return nil, err
	}
	if p.directPCI != "" && p.inactive() {
		d.noDirect = errors.New("the port was down at the start")
	} else if p.directPCI != "" {
		d.noDirect = d.openDirect(p.directPCI)
	}
	return d, nil
}

func (d *device) open() (err error) {
	d.context, err = d.own(&openDevice, &closeDevice, d.port.Load().handle)
	if err != nil {
		return err
	}
	d.domain, err = d.own(&allocPD, &deallocPD, d.context)
	if err != nil {
		return err
	}
	if d.port.Load().inactive() {
		d.refresh() // which reports that, unless the port has come up before its events could be had
	}
	if err := d.watch(at[ibvContext](d.context).asyncFD, d.takeEvent); err != nil {
		return err
	}
	for _, s := range qpSizes {
		d.qpSize = s.within(d.port.Load().limits)
		var trial *queuePair
		trial, err = newQueuePair(d, nil)
		if err == nil {
			return trial.Close()
		}
	}
	return fmt.Errorf("cannot make a reliable connection: %w", err)
}

// takeEvent drops the events of queues, since a queue pair that fails also flushes its receives, which Poll sees.
func (d *device) takeEvent() bool {
	var event ibvAsyncEvent
	if int32(getAsyncEvent.call(d.context, uintptr(unsafe.Pointer(&event)))) != 0 {
		return false
	}
	ackAsyncEvent.call(uintptr(unsafe.Pointer(&event)))
	d.handle(&event)
	return true
}

func (d *device) handle(event *ibvAsyncEvent) {
	switch event.eventType {
	case eventDeviceFatal:
		d.fail()
		d.Report(nic.PortFatal)
	case eventPortActive, eventPortError, eventLIDChange, eventPKeyChange, eventGIDChange:
		d.refresh()
	}
}

// refresh asks the port what has changed, since an event may be about another port, or another entry of a table.
func (d *device) refresh() {
	old := d.port.Load()
	now := *old
	now.unusable = now.query(d.context, d.options)
	if now.unusable != nil {
		d.Report(nic.PortDown)
		return
	}
	d.port.Store(&now)
	if now.gid != old.gid || now.link.lid != old.link.lid || now.partitions != old.partitions {
		d.Report(nic.PortReaddressed)
	}
	d.Report(nic.PortUp)
}

func (d *device) Info() nic.Info {
	p := d.port.Load()
	detail, pci := p.detail(), p.pci
	if d.direct != nil {
		detail, pci = detail+", data-direct", d.direct.function
	} else if d.noDirect != nil {
		detail += fmt.Sprintf(", no data-direct (%v)", d.noDirect)
	}
	return nic.Info{
		Name:            p.name(),
		Detail:          detail,
		PCI:             pci,
		Gbps:            p.gbps(),
		MTU:             128 << p.link.activeMTU,
		Address:         p.subnet,
		MaxSegments:     d.qpSize.segments,
		MaxReadSegments: max(1, min(d.qpSize.segments, int(p.limits.maxSGERead))), // some NICs leave it at zero
		MaxMessage:      int(min(p.link.maxMsgSz, largestMessage)),
	}
}

func (d *device) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	q, err := d.newPlainQueue(wake)
	if err != nil || d.direct == nil {
		return q, err
	}
	return d.newDirectQueue(q, wake)
}

func (d *device) newPlainQueue(wake chan<- struct{}) (nic.Queue, error) {
	p, err := newQueuePair(d, wake)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.port.Load().name(), err)
	}
	return newQueue(p, d.qpSize.depth), nil
}
