package engine

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A target is where to find an agent, and what to show it.
type target struct {
	addresses  []string
	credential handshake.Credential
	run        *wire.InstanceID // if only one run will do
	// proven says that the agent has answered at the first address or, if it is unrouted, in the socket directory.
	proven, unrouted bool
}

// seenFrom keeps the addresses that can be those of an agent that has called from ip: that one if it is among them, and
// otherwise all but loopback. It returns t if that leaves none.
func (t *target) seenFrom(ip netip.Addr) *target {
	isOther := func(address string) bool { return ipOf(address) != ip }
	if !ip.IsValid() {
		return t
	} else if !slices.ContainsFunc(t.addresses, func(address string) bool { return !isOther(address) }) {
		isOther = func(address string) bool { return ipOf(address).IsLoopback() }
	}
	if addresses := slices.DeleteFunc(slices.Clone(t.addresses), isOther); len(addresses) > 0 {
		return &target{addresses: addresses, credential: t.credential, run: t.run}
	}
	return t
}

// ipOf returns no address for a host name.
func ipOf(address string) netip.Addr {
	at, _ := netip.ParseAddrPort(address)
	return at.Addr().Unmap()
}

// explain joins the distinct failures. An address that is not the first may well have reached some other
// agent, whose refusal means nothing: loopback always, and in a redial any.
func (t *target) explain(failures []error, redialing bool) (all error) {
	for way, err := range failures {
		loopback := way < len(t.addresses) && ipOf(t.addresses[way]).IsLoopback()
		if way == 0 || (!redialing && !loopback) {
			all = errs.Also(all, err)
		}
	}
	return all
}

// hasGone reports whether a failure shows that the run is not at an address.
func hasGone(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errs.ErrDenied) || errors.Is(err, os.ErrNotExist)
}
