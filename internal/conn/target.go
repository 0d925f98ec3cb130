package conn

import (
	"net/netip"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Errors quote a target with no port in full only if it is too short to be part of a ticket.
const maxQuotedName = 32

// A Target is where to find an agent, and the credential to show it. It never changes.
type Target struct {
	Addresses []string
	Instance  *wire.InstanceID // nil if any will do
	// Reached says that the agent has answered at the first address, or else in the socket directory.
	Reached bool

	bySocketDir bool // which of those two
	credential  handshake.Credential
	rails       *multirail.Set // or nil
}

// ParseTarget reads a ticket or an address.
func (m *Manager) ParseTarget(where string) (*Target, error) {
	if wire.LooksLikeTicket(where) {
		ticket, err := wire.ParseTicket(where)
		credential := handshake.Credential{Kind: handshake.Ticket, Key: ticket.Key[:]}
		return &Target{Addresses: ticket.Addresses, Instance: &ticket.Instance, credential: credential}, err
	}
	if !wire.IsAddress(where) {
		if len(where) > maxQuotedName {
			where = where[:maxQuotedName/2] + "..."
		}
		if m.config.Directory != nil {
			return nil, errs.New(errs.ErrNotFound, "%q is not a ticket, host:port, [IPv6]:port or a name", where)
		}
		return nil, errs.New(errs.ErrNotFound, "%q is not a ticket, host:port or [IPv6]:port, and there is no directory of names", where)
	}
	credential, ok := m.ownCredential()
	if !ok {
		return nil, errs.New(errs.ErrDenied, "connecting to %s by address needs Config.Secret or Config.TLS; without them, use the agent's ticket", where)
	}
	return &Target{Addresses: []string{where}, credential: credential}, nil
}

// TargetOf returns the target for one instance at some addresses. It reaches the agent itself even if that has no secret.
func (m *Manager) TargetOf(instance wire.InstanceID, addresses []string) *Target {
	credential, _ := m.ownCredential()
	if instance == m.config.Self.Instance {
		credential = handshake.Credential{Kind: handshake.Ticket, Key: m.ticketKey[:]}
	}
	return &Target{Addresses: addresses, Instance: &instance, credential: credential}
}

// Over returns a target that is redialed by some rails first, and only then at its addresses.
func (t *Target) Over(rails *multirail.Set) *Target {
	over := *t
	over.rails = rails
	return &over
}

// Replaces reports whether t is as good a way to an agent as old, which may be nil. An address that has answered is
// best, and then a socket in the socket directory that has.
func (t *Target) Replaces(old *Target) bool {
	switch {
	case old == nil:
		return true
	case t.bySocketDir:
		return !old.Reached
	}
	return t.Reached
}

// SeenFrom keeps the addresses that can be those of an agent that has connected from ip: that one if it is among them,
// and otherwise all but loopback. It returns t if that leaves none.
func (t *Target) SeenFrom(ip netip.Addr) *Target {
	if !ip.IsValid() {
		return t
	}
	var same, remote []string
	for _, address := range t.Addresses {
		switch at := ipOf(address); {
		case at == ip:
			same = append(same, address)
		case !at.IsLoopback():
			remote = append(remote, address)
		}
	}
	for _, addresses := range [][]string{same, remote} {
		if len(addresses) > 0 {
			return &Target{Addresses: addresses, Instance: t.Instance, credential: t.credential}
		}
	}
	return t
}

// ipOf returns no address for a host name.
func ipOf(address string) netip.Addr {
	at, _ := netip.ParseAddrPort(address)
	return at.Addr().Unmap()
}

// A dial's attempts are numbered: one for each address, and then one for the socket directory.

// reachedBy returns the target as it is known once an attempt has been answered.
func (t *Target) reachedBy(attempt int) *Target {
	reached := *t
	reached.Reached, reached.bySocketDir = true, attempt == len(t.Addresses)
	if attempt < len(t.Addresses) {
		reached.Addresses = slices.Concat(t.Addresses[attempt:attempt+1], t.Addresses[:attempt], t.Addresses[attempt+1:])
	}
	return &reached
}

// wasReachedBy reports whether an attempt goes where the agent has answered before.
func (t *Target) wasReachedBy(attempt int) bool {
	if t.bySocketDir {
		return attempt == len(t.Addresses)
	}
	return t.Reached && attempt == 0
}

// explain joins the attempts' distinct failures. After the first, it leaves out those that may well come from some other
// agent: loopback's always, and in a redial all.
func (t *Target) explain(failures []error, redialing bool) (all error) {
	for attempt, err := range failures {
		loopback := attempt < len(t.Addresses) && ipOf(t.Addresses[attempt]).IsLoopback()
		if attempt == 0 || (!redialing && !loopback) {
			all = errs.Also(all, err)
		}
	}
	return all
}
