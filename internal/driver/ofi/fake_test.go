package ofi

import (
	"encoding/binary"
	"slices"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A fakeProvider is a provider that needs all that it says it needs, and fails the test for whatever the manual,
// or EFA's source, forbids. It has no wait descriptor, refuses operations now and then, and completes them last first.
type fakeProvider struct {
	name          string
	mrMode        uint32
	keySize       uintptr
	gpu           bool
	cache         bool
	boundGoFirst  bool // registrations are closed before their endpoint, and not after
	unreachable   bool
	emulated      map[int]bool // the options that EFA knows
	registerError errno
	failAt        int // the step of setting up that fails, counted from one

	t       *testing.T
	mu      sync.Mutex
	live    map[uintptr]any // what has to be closed or freed
	steps   int
	starts  int
	lastMR  mrAttr
	lastBuf dmabuf
}

const (
	fakeDepth, fakeSegments, fakeMessage = 48, 3, 1 << 17

	invalid, denied, unsupported = -int(unix.EINVAL), -int(unix.EACCES), -int(unix.ENOSYS)
)

// current is the fake provider that C's calls reach, since callbacks are never freed and so are made once.
var current *fakeProvider

func (d *fakeProvider) library(t *testing.T) *library {
	d.t, d.live, current = t, make(map[uintptr]any), d
	t.Cleanup(func() {
		for _, object := range d.live {
			t.Errorf("a %T was left open", object)
		}
	})
	l := tables().library
	return &l
}

func (d *fakeProvider) must(condition bool, rule string) bool {
	if !condition {
		d.t.Error("a rule is broken:", rule)
	}
	return condition
}

func (d *fakeProvider) fails() bool {
	d.steps++
	return d.steps == d.failAt
}

// give hands out an object, whose first field is what the driver sees.
func give[T any](d *fakeProvider, object *T, to uintptr) int {
	if d.fails() {
		return invalid
	}
	d.live[address(object)], *pointer[uintptr](to) = object, address(object)
	return 0
}

func callback(method func(*fakeProvider, [6]uintptr) int) uintptr {
	return purego.NewCallback(func(a, b, c, d, e, f uintptr) int {
		current.mu.Lock()
		defer current.mu.Unlock()
		return method(current, [6]uintptr{a, b, c, d, e, f})
	})
}

type fakeTables struct {
	library library
	fid     fid
	fabric  fabricOps
	domain  domainOps
	mr      mrOps
	av      avOps
	cq      cqOps
	eq      eqOps
	ep      epOps
	cm      cmOps
	rma     rmaOps
}

var madeTables *fakeTables

func tables() *fakeTables {
	if madeTables == nil {
		madeTables = &fakeTables{
			library{versionDMABuf, callback((*fakeProvider).getinfo), callback((*fakeProvider).dupinfo), callback((*fakeProvider).freeinfo), callback((*fakeProvider).fabric)},
			fid{ops: &fidOps{close: callback((*fakeProvider).close), bind: callback((*fakeProvider).bind), control: callback((*fakeProvider).control)}},
			fabricOps{domain: callback((*fakeProvider).domain), eqOpen: callback((*fakeProvider).eqOpen)},
			domainOps{avOpen: callback((*fakeProvider).avOpen), cqOpen: callback((*fakeProvider).cqOpen), endpoint: callback((*fakeProvider).endpoint)},
			mrOps{regattr: callback((*fakeProvider).regattr)},
			avOps{insert: callback((*fakeProvider).insert)},
			cqOps{read: callback((*fakeProvider).read), readerr: callback((*fakeProvider).readerr)},
			eqOps{readerr: callback((*fakeProvider).eqReaderr)},
			epOps{getopt: callback((*fakeProvider).getopt), setopt: callback((*fakeProvider).setopt)},
			cmOps{getname: callback((*fakeProvider).getname)},
			rmaOps{
				readmsg:  callback(func(d *fakeProvider, args [6]uintptr) int { return d.start(args, false) }),
				writemsg: callback(func(d *fakeProvider, args [6]uintptr) int { return d.start(args, true) }),
			},
		}
	}
	return madeTables
}

func (d *fakeProvider) newInfo(like *info) *info {
	if like == nil {
		like = &info{txAttr: new(txAttr), rxAttr: new(rxAttr), epAttr: new(epAttr), domainAttr: new(domainAttr), fabricAttr: new(fabricAttr)}
	}
	i := &info{
		txAttr: new(*like.txAttr), rxAttr: new(*like.rxAttr), epAttr: new(*like.epAttr), domainAttr: new(*like.domainAttr),
		fabricAttr: new(*like.fabricAttr),
	}
	d.live[address(i)] = i
	return i
}

func (d *fakeProvider) dupinfo(args [6]uintptr) int {
	return int(address(d.newInfo(pointer[info](args[0]))))
}

func (d *fakeProvider) freeinfo(args [6]uintptr) int {
	d.must(d.live[args[0]] != nil, "an info is freed once")
	delete(d.live, args[0])
	return 0
}

// getinfo offers two domains, each on two fabrics.
func (d *fakeProvider) getinfo(args [6]uintptr) int {
	hints, list := pointer[info](args[4]), pointer[*info](args[5])
	mrMode := d.mrMode
	if hints.caps&fiHMem != 0 {
		mrMode |= fiMRHMem
	}
	if text(hints.fabricAttr.provName) != d.name || mrMode&^hints.domainAttr.mrMode != 0 || hints.mode&fiContext2 == 0 ||
		hints.caps&fiHMem != 0 && !d.gpu {
		return -int(errNoData)
	}
	for _, fabric := range []string{d.name, "efa-direct"} {
		for _, domain := range []string{"second", "first"} {
			i := d.newInfo(nil)
			*i.txAttr, *i.epAttr = txAttr{size: fakeDepth, iovLimit: fakeSegments}, epAttr{maxMsgSize: fakeMessage}
			*i.domainAttr = domainAttr{name: Must(unix.BytePtrFromString(domain)), dataProgress: fiProgressAuto, mrMode: mrMode, mrKeySize: d.keySize}
			*i.fabricAttr = fabricAttr{name: Must(unix.BytePtrFromString(fabric)), provName: Must(unix.BytePtrFromString(d.name))}
			i.next, *list = *list, i
		}
	}
	return 0
}

func (d *fakeProvider) fabric(args [6]uintptr) int {
	d.must(text(pointer[fabricAttr](args[0]).name) == d.name, "the direct fabric has limits of its own")
	return give(d, &fidFabric{tables().fid, &tables().fabric}, args[1])
}

func (d *fakeProvider) domain(args [6]uintptr) int {
	return give(d, &fidDomain{tables().fid, &tables().domain, &tables().mr}, args[2])
}

type fakeAV struct {
	fidAV
	peer uintptr
}

func (d *fakeProvider) avOpen(args [6]uintptr) int {
	return give(d, &fakeAV{fidAV: fidAV{tables().fid, &tables().av}}, args[2])
}

// fakePeer is what the one entry of each address vector is called.
const fakePeer = 77

func (d *fakeProvider) insert(args [6]uintptr) int {
	peer := *pointer[uintptr](args[1])
	if d.live[peer] == nil {
		return 0
	}
	pointer[fakeAV](args[0]).peer, *pointer[uint64](args[3]) = peer, fakePeer
	return 1
}

func (d *fakeProvider) cqOpen(args [6]uintptr) int {
	attr := pointer[cqAttr](args[1])
	d.must(d.name != "efa" || attr.waitObj == fiWaitNone, "EFA's descriptor wakes nobody")
	d.must(d.name != "efa" || attr.size >= 1<<14, "EFA does not hold back signals for a queue that is full")
	if attr.waitObj != fiWaitNone {
		return unsupported
	}
	return give(d, &fakeCQ{fidCQ: fidCQ{tables().fid, &tables().cq}}, args[2])
}

func (d *fakeProvider) endpoint(args [6]uintptr) int {
	return give(d, &fakeEP{fidEP: fidEP{fid: tables().fid, ops: &tables().ep, cm: &tables().cm, rma: &tables().rma}}, args[2])
}

type fakeEQ struct {
	fidEQ
	err errno
}

func (d *fakeProvider) eqOpen(args [6]uintptr) int {
	return give(d, &fakeEQ{fidEQ: fidEQ{tables().fid, &tables().eq}}, args[2])
}

func (d *fakeProvider) eqReaderr(args [6]uintptr) int {
	eq := pointer[fakeEQ](args[0])
	if eq.err == 0 {
		return -int(errAgain)
	}
	*pointer[eqErrEntry](args[1]) = eqErrEntry{err: int32(eq.err), provErrno: 4113}
	return int(unsafe.Sizeof(eqErrEntry{}))
}

func (d *fakeProvider) getopt(args [6]uintptr) int {
	d.must(pointer[fakeEP](args[0]).enabled, "an endpoint knows what it emulates once it is enabled")
	emulated, known := d.emulated[int(int32(args[2]))]
	if !known {
		return -int(unix.ENOPROTOOPT)
	}
	*pointer[bool](args[3]) = emulated
	return 0
}

func (d *fakeProvider) setopt(args [6]uintptr) int {
	endpoint := pointer[fakeEP](args[0])
	d.must(!endpoint.enabled && args[2] == fiOptCUDAAPIPermitted && args[4] == 1, "options are set before an endpoint is enabled")
	if !d.gpu {
		return invalid
	}
	endpoint.noCUDA = !*pointer[bool](args[3])
	return 0
}

func (d *fakeProvider) getname(args [6]uintptr) int {
	d.must(pointer[fakeEP](args[0]).enabled, "an endpoint has a name once it is enabled")
	binary.NativeEndian.PutUint64(unsafe.Slice(pointer[byte](args[1]), 8), uint64(args[0]))
	*pointer[uintptr](args[2]) = 8
	return 0
}

type fakeMR struct {
	fidMR
	iovec
	access, trueKey uint64
	endpoint        *fakeEP
}

func (d *fakeProvider) registrations() (all []*fakeMR) {
	for _, object := range d.live {
		if mr, ok := object.(*fakeMR); ok {
			all = append(all, mr)
		}
	}
	return all
}

func (d *fakeProvider) regattr(args [6]uintptr) int {
	attr := pointer[mrAttr](args[1])
	mr := &fakeMR{fidMR: fidMR{fid: tables().fid}, iovec: *attr.iov, access: attr.access, trueKey: attr.requestedKey}
	d.lastMR, d.lastBuf = *attr, dmabuf{}
	if args[2]&fiMRDMABuf != 0 {
		d.lastBuf = *pointer[dmabuf](address(attr.iov))
	}
	switch {
	case d.registerError != 0:
		return -int(d.registerError)
	case d.cache:
		mr.trueKey = uint64(mr.iovBase)
	case d.mrMode&fiMRProvKey != 0:
		mr.trueKey = uint64(address(mr))
	case !d.must(attr.requestedKey>>(8*d.keySize) == 0, "a key fits in mr_key_size"),
		slices.ContainsFunc(d.registrations(), func(other *fakeMR) bool { return other.trueKey == mr.trueKey }):
		return -int(errNoKey)
	}
	mr.key = mr.trueKey
	if d.mrMode&fiMREndpoint != 0 {
		mr.key = fiNotAvailable
	}
	if d.mrMode&fiMRLocal != 0 {
		mr.memDesc = address(mr)
	}
	return give(d, mr, args[3])
}

func (d *fakeProvider) bind(args [6]uintptr) int {
	if d.fails() {
		return invalid
	}
	switch to := d.live[args[1]].(type) {
	case *fakeAV:
		pointer[fakeEP](args[0]).av = to
	case *fakeEQ:
		pointer[fakeEP](args[0]).eq = to
	case *fakeCQ:
		d.must(args[2] == fiTransmit|fiRecv, "an endpoint needs a completion queue for each direction")
		to.endpoint = pointer[fakeEP](args[0])
		to.endpoint.cq = to
	case *fakeEP:
		d.must(d.mrMode&fiMREndpoint != 0 && to.enabled, "memory is bound on request, to an endpoint that is enabled")
		pointer[fakeMR](args[0]).endpoint = to
	}
	return 0
}

func (d *fakeProvider) control(args [6]uintptr) int {
	if !d.must(args[1] == fiEnable, "there is no wait object to get") || d.fails() {
		return invalid
	}
	switch object := d.live[args[0]].(type) {
	case *fakeEP:
		d.must(d.name != "efa" || object.eq != nil, "without an event queue, EFA aborts on an error")
		object.enabled = d.must(object.av != nil && object.cq != nil, "an endpoint is bound before it is enabled")
	case *fakeMR:
		d.must(object.endpoint != nil, "memory is bound before it is enabled")
		object.key = object.trueKey
	}
	return 0
}

func (d *fakeProvider) close(args [6]uintptr) int {
	switch object := d.live[args[0]].(type) {
	case nil:
		d.must(false, "an object is closed once")
	case *fakeEP:
		if d.boundGoFirst && slices.ContainsFunc(d.registrations(), func(mr *fakeMR) bool { return mr.endpoint == object }) {
			return -int(errBusy)
		}
		object.enabled, object.started = false, nil
	case *fakeMR:
		if !d.boundGoFirst && object.endpoint != nil && object.endpoint.enabled && object.key != fiNotAvailable {
			return -int(errBusy)
		}
	case *fakeCQ:
		d.must(object.endpoint == nil || d.live[address(object.endpoint)] == nil, "an endpoint is closed before its completion queue")
	}
	delete(d.live, args[0])
	return 0
}
