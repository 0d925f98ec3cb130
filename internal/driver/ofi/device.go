package ofi

import (
	"errors"
	"math"
	"os"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/nic"
)

const (
	maxDepth    = 512 // operations in flight on a queue
	maxSegments = 16
	receives    = 256 // which size a provider's own buffers
)

// A device is a domain, in a fabric of its own.
type device struct {
	candidate
	nic.Watchers
	library      *library
	fabric       *fidFabric
	handle       *fidDomain
	attrs        nic.Info
	locals       nic.Locals[registration]
	useDoorbell  bool
	efa          bool
	stopWatching func() // or nil
}

func (l *library) openDevice(o candidate) (_ *device, err error) {
	o.info = callFor[info](l.dupinfo, address(o.info))
	if o.info == nil {
		return nil, failure("fi_dupinfo", -int(errNoMemory))
	}
	d := &device{candidate: o, library: l, attrs: describe(o), useDoorbell: needsDoorbell(o.provider), efa: isEFA(o.provider)}
	defer func() {
		if err != nil {
			_ = d.Close()
		}
	}()
	if overSockets(o.provider) && l.version < versionSafeReads {
		d.attrs.UnsafeReads = errUnsafeReads
	}
	o.info.txAttr.size = min(o.info.txAttr.size, maxDepth)
	o.info.rxAttr.size = min(o.info.rxAttr.size, receives)
	if overVerbs(o.provider) {
		setForVerbs(o.gpu)
	}
	d.fabric, err = l.openFabric(o.info.fabricAttr)
	if err != nil {
		return nil, err
	}
	d.handle, err = create[fidDomain]("fi_domain", d.fabric.ops.domain, &d.fabric.fid, o.info)
	if err != nil {
		return nil, err
	}
	if d.efa {
		err = d.findEmulated()
		if err != nil {
			return nil, err
		}
	}
	d.stopWatching = d.watchLink()
	return d, d.refuseCache()
}

// Before this version, the providers over sockets free a read twice if its connection ends half-way.
const versionSafeReads = 1<<16 | 18

var errUnsafeReads = errors.New("before libfabric 1.18, this provider crashes if a read is cut short")

func describe(o candidate) nic.Info {
	// Over verbs, ofi_rxm hands operations and registrations straight to the NIC. So a write completes at
	// the NIC's acknowledgement, whatever was asked for.
	verbs := overVerbs(o.provider)
	// These have claimed to progress on their own, in versions that did so only when polled.
	polled := isEFA(o.provider) || overSockets(o.provider)
	segments := int(min(max(o.info.txAttr.iovLimit, 1), maxSegments))
	if isEFA(o.provider) {
		segments = 1
	}
	return nic.Info{
		Name:             o.domain,
		Detail:           o.String(),
		PCI:              o.pci(),
		Gbps:             o.gbps(),
		Address:          nic.Subnet(o.netdev(), o.ip),
		MaxSegments:      segments,
		MaxReadSegments:  segments,
		MaxMessage:       int(min(o.info.epAttr.maxMsgSize, math.MaxInt32/2+1)),
		Delivers:         !verbs,
		KeysOutliveClose: true, // software goes on, and NICs reuse their keys
		Manual:           polled || o.info.domainAttr.dataProgress != fiProgressAuto,
		Polled:           isEFA(o.provider),
		QueueBound:       o.info.domainAttr.mrMode&fiMREndpoint != 0,
	}
}

var errCache = errors.New("its registration cache is on, under which keys can be neither limited nor revoked; " +
	"something else in this process started libfabric first, so set FI_MR_CACHE_MAX_COUNT=0")

// refuseCache registers a page and then a part of it, which a cache answers with the same key.
func (d *device) refuseCache() (err error) {
	page, err := hostmem.Alloc(os.Getpagesize())
	if err != nil {
		return err
	}
	closers := []func() error{func() error { return hostmem.Free(page) }}
	defer func() {
		for i := range closers {
			err = errors.Join(err, closers[len(closers)-1-i]())
		}
	}()
	register := d.Register
	var q nic.Queue
	if d.attrs.QueueBound {
		q, err = d.NewQueue(nil)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, q.Close()) }()
		register = q.Register
	}
	var keys [2]uint64
	for i, size := range []int{len(page), 1} {
		r, err := register(nic.Memory{Address: hostmem.Address(page), Size: int64(size)}, nic.RemoteRead)
		if err != nil {
			return err
		}
		keys[i], closers = r.(*registration).remote.Key, append(closers, r.Close)
	}
	if keys[0] == keys[1] {
		return errCache
	}
	return nil
}

func (d *device) Info() nic.Info { return d.attrs }

func (d *device) needs(mrMode uint32) bool { return d.info.domainAttr.mrMode&mrMode != 0 }

func (d *device) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	if d.attrs.QueueBound {
		return nil, errors.New("this provider binds each registration to one queue")
	}
	return d.register(memory, access, nil)
}

func (d *device) Close() error {
	if d.stopWatching != nil {
		d.stopWatching()
	}
	if d.handle != nil {
		if err := d.handle.close(); err != nil {
			return err
		}
		d.handle = nil
	}
	if d.fabric != nil {
		if err := d.fabric.close(); err != nil {
			return err
		}
		d.fabric = nil
	}
	if d.info != nil {
		d.library.free(d.info)
		d.info = nil
	}
	return nil
}
