// Package netwatch lists this host's network interfaces, and says when they change. It finds none outside Linux.
package netwatch

import (
	"io"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// These bound how stale the list can be, while nobody watches and while the kernel tells of changes.
const maxAge, maxWatchedAge = time.Second, time.Minute

// An Interface is one that has an address by which other hosts might reach this one.
type Interface struct {
	Name string
	// Up says that it is enabled and has a carrier.
	Up bool
	// Tunnel says that it is point-to-point, as a VPN's is.
	Tunnel bool
	// Megabits is its speed, or zero if that is not known.
	Megabits int
	// Addresses are not masked.
	Addresses []netip.Prefix
}

// Has reports whether the address is one of the interface's.
func (i Interface) Has(address netip.Addr) bool {
	return slices.ContainsFunc(i.Addresses, func(own netip.Prefix) bool { return own.Addr() == address })
}

var cache struct {
	sync.Mutex
	list    []Interface
	read    time.Time
	watched bool
	failed  bool // the latest attempt to read it has
}

// Interfaces returns the list, which the caller must not change. While the kernel does not tell, as when descriptors have
// run out, it stays as it was. Every interface would otherwise seem to have gone down.
func Interfaces() []Interface {
	cache.Lock()
	defer cache.Unlock()
	if age := time.Since(cache.read); age > maxWatchedAge || (age > maxAge && (!cache.watched || cache.failed)) {
		fresh, err := list()
		cache.read, cache.failed = time.Now(), err != nil
		if err == nil {
			cache.list = fresh
		}
	}
	return cache.list
}

// Find returns the interface that has an address, or the zero Interface.
func Find(address netip.Addr) Interface {
	for _, i := range Interfaces() {
		if i.Has(address) {
			return i
		}
	}
	return Interface{}
}

// All watchers of a process share one socket.
var watchers struct {
	sync.Mutex
	calls  map[*func()]struct{}
	events io.Closer
}

// Watch calls changed soon after any interface or address changes, until stop has returned. It must not block. It is never
// called if the kernel refuses to tell.
func Watch(changed func()) (stop func()) {
	watchers.Lock()
	defer watchers.Unlock()
	if len(watchers.calls) == 0 {
		watchers.calls, watchers.events = make(map[*func()]struct{}), subscribe(announce)
		forget(watchers.events != nil)
	}
	watchers.calls[&changed] = struct{}{}
	return sync.OnceFunc(func() {
		watchers.Lock()
		defer watchers.Unlock()
		delete(watchers.calls, &changed)
		if len(watchers.calls) == 0 && watchers.events != nil {
			_ = watchers.events.Close()
			forget(false)
		}
	})
}

func forget(watched bool) {
	cache.Lock()
	defer cache.Unlock()
	cache.read, cache.watched = time.Time{}, watched
}

func announce() {
	watchers.Lock()
	defer watchers.Unlock()
	forget(len(watchers.calls) > 0)
	for changed := range watchers.calls {
		(*changed)()
	}
}

// speedOf believes only a device, or a bond or a VLAN that is on one. A container's veth claims 10 Gb/s, whatever is behind it.
func speedOf(interfaces fs.FS, name string) (megabits int) {
	_, err := fs.Stat(interfaces, name+"/device")
	if below, _ := fs.Glob(interfaces, name+"/lower_*/device"); err != nil && len(below) == 0 {
		return 0
	}
	text, _ := fs.ReadFile(interfaces, name+"/speed")
	megabits, _ = strconv.Atoi(strings.TrimSpace(string(text)))
	return max(megabits, 0)
}
