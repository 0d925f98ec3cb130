package ofi

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A candidate is one way to use one domain.
type candidate struct {
	provider, domain string
	ip               netip.Addr // if that is how endpoints are named
	gpu              bool
	info             *info // in the library's memory
}

type query struct {
	provider string
	node     string // an IP address to bind to, or empty
	gpu      bool
}

// find returns candidates, which the caller releases.
func (l *library) find(q query) ([]candidate, error) {
	provider, err := unix.BytePtrFromString(q.provider)
	if err != nil {
		return nil, nil //nolint:nilerr // no provider has such a name
	}
	var node *byte
	var flags uintptr
	if q.node != "" {
		node, flags = &append([]byte(q.node), 0)[0], fiSource|fiNumericHost
	}
	hints := callFor[info](l.dupinfo, 0)
	if hints == nil {
		return nil, failure("fi_allocinfo", -int(errNoMemory))
	}
	q.require(hints)
	hints.fabricAttr.provName = provider
	list, err := l.search(node, flags, hints)
	hints.fabricAttr.provName = nil // not the library's to free
	runtime.KeepAlive(provider)
	l.free(hints)
	if errors.Is(err, errNoData) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}

	var candidates []candidate
	for list != nil {
		i := list
		list, i.next = i.next, nil
		// EFA's direct fabric leaves to its user the NIC's limits on segments, and on receivers that are not ready.
		if text(i.fabricAttr.name) == "efa-direct" {
			l.free(i)
			continue
		}
		candidates = append(candidates, candidate{text(i.fabricAttr.provName), text(i.domainAttr.name), ipOf(i.addrFormat, i.source()), q.gpu, i})
	}
	return candidates, nil
}

func (l *library) release(candidates []candidate) {
	for _, o := range candidates {
		l.free(o.info)
	}
}

// require says what the driver needs, and all the modes that it supports.
func (q query) require(hints *info) {
	hints.caps = fiRMA | fiRead | fiWrite | fiRemoteRead | fiRemoteWrite
	if !overSockets(q.provider) { // where it would hide loopback
		hints.caps |= fiRemoteComm // on its own, so that EFA reaches even this host through the NIC
	}
	if needsDoorbell(q.provider) {
		hints.caps |= fiMsg
	}
	hints.mode = fiContext | fiContext2
	hints.epAttr.kind = fiEPRDM
	hints.txAttr.opFlags = fiDeliveryComplete
	domain := hints.domainAttr
	domain.threading, domain.resourceMgmt, domain.cqDataSize = fiThreadSafe, fiRMEnabled, 4
	domain.mrMode = fiMRLocal | fiMRVirtAddr | fiMRAllocated | fiMRProvKey | fiMREndpoint
	if q.gpu {
		hints.caps |= fiHMem
		domain.mrMode |= fiMRHMem
	}
}

// choose returns the best candidate for each domain, from the provider of the first.
func choose(candidates []candidate, options Options) ([]candidate, error) {
	var present []string
	best := make(map[string]candidate)
	provider := candidates[0].provider
	for _, o := range candidates {
		if o.provider != provider || strings.HasSuffix(o.domain, "-xrc") { // which is the same NIC again
			continue
		}
		other, seen := best[o.domain]
		if !seen {
			present = append(present, o.domain)
		}
		if !seen || o.score(options.Listen) > other.score(options.Listen) {
			best[o.domain] = o
		}
	}
	names := options.Domains
	if len(names) == 0 {
		// No other host can reach loopback, so it is the last resort.
		names = slices.DeleteFunc(slices.Clone(present), func(name string) bool { return best[name].ip.IsLoopback() })
	}
	if len(names) == 0 {
		names = present
	}
	var chosen []candidate
	for i, name := range names {
		o, ok := best[name]
		if !ok {
			return nil, errs.New(errs.ErrNotFound, "libfabric's provider %s has no domain %q: it has %s",
				provider, name, strings.Join(present, ", "))
		}
		if !slices.Contains(names[:i], name) {
			chosen = append(chosen, o)
		}
	}
	return chosen, nil
}

// score ranks the candidates of one domain: first by how likely peers are to reach its address.
func (c candidate) score(listen netip.Addr) (score int) {
	for _, good := range []bool{
		c.ip.IsValid() && c.ip == listen.Unmap(), c.ip.IsValid() && !c.ip.IsLinkLocalUnicast(), c.ip.Is4(), c.gpu,
	} {
		score *= 2
		if good {
			score++
		}
	}
	return score
}

func (c candidate) String() string {
	if c.ip.IsValid() {
		return c.provider + " at " + c.ip.String()
	}
	return c.provider
}

// core returns the provider that lies under any others.
func core(provider string) string {
	core, _, _ := strings.Cut(strings.ToLower(provider), ";")
	return core
}

func overVerbs(provider string) bool { return core(provider) == "verbs" }

func overSockets(provider string) bool {
	return slices.Contains([]string{"tcp", "net", "sockets", "udp"}, core(provider))
}

// ipOf returns the IP address in an endpoint's name, if there is one.
func ipOf(format uint32, name []byte) netip.Addr {
	if format < fiSockaddr || format > fiSockaddrIn6 || len(name) < unix.SizeofSockaddrInet4 {
		return netip.Addr{}
	}
	switch family := binary.NativeEndian.Uint16(name); {
	case family == unix.AF_INET:
		return netip.AddrFrom4([4]byte(name[4:]))
	case family == unix.AF_INET6 && len(name) >= unix.SizeofSockaddrInet6:
		return netip.AddrFrom16([16]byte(name[8:]))
	}
	return netip.Addr{}
}
