package tagged

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file decides what is pinned for the routes that have cards. It does so before an operation starts, and
// without the office's lock. Only what is sent from is pinned, since a receive is copied out of the ring.

const (
	// implicitFrom is the size below which a copy costs less than pinning for one call.
	implicitFrom = 1 << 20
	// A list whose pieces are smaller than leastPiece, on average, is quicker copied.
	leastPiece = 512
	// maxLogged bounds the buffers that are logged, and so the memory for telling them apart.
	maxLogged = 1024
)

// A Policy says what becomes of a large slice that lies in no region.
type Policy uint8

// The policies.
const (
	Allow Policy = iota
	Log
	Refuse
)

// Pinning is an office's settings for its routes with cards.
type Pinning struct {
	Policy Policy
	Bounds reg.Bounds
	Logger *slog.Logger
}

// PinCounts adds to the cache's how the bytes of large messages have left by routes with cards.
type PinCounts struct {
	reg.Counts
	InPlace, Staged int64
}

type pins struct {
	Pinning
	cache *reg.Cache // nil unless some route has cards; settled once all have moved in

	inPlace, staged int64 // guarded by the office's lock

	logMu  sync.Mutex
	logged map[stranger]struct{}
}

// A stranger is a slice that lies in no region.
type stranger struct {
	address uintptr
	length  int
	access  Access
}

// Access is what an operation does with a buffer.
type Access uint8

// The kinds of access. A buffer that is read is sent from.
const (
	Read Access = 1 << iota
	Write
)

func (a Access) String() string {
	return [...]string{Read: "read", Write: "write", Read | Write: "read and write"}[a]
}

// A Use is a buffer, and what is done with it.
type Use struct {
	Buffer Buffer
	Access Access
}

// PinCounts returns the totals so far.
func (o *Office) PinCounts() (counts PinCounts) {
	if o.cache != nil {
		counts.Counts = o.cache.Counts()
	}
	o.mu.Lock()
	defer o.unlock()
	counts.InPlace, counts.Staged = o.inPlace, o.staged
	return counts
}

// mayPin reports whether a buffer is large, and may travel by a card to or from the peer, which may be Any.
func (b *Box) mayPin(size int64, peer int) bool {
	if size <= wire.MaxEager || b.office.cache == nil {
		return false
	}
	if peer != Any {
		return b.routeTo(peer).hasCards
	}
	return slices.ContainsFunc(b.members, func(member int) bool { return b.office.routes[member].hasCards })
}

// vet applies the policy.
func (b *Box) vet(u Use, peer int) error {
	o, memory := b.office, u.Buffer.memory
	if o.Policy == Allow || u.Buffer.guard != nil || !b.mayPin(int64(len(memory)), peer) || region.Covering(memory) != nil {
		return nil
	}
	s := stranger{hostmem.Address(memory), len(memory), u.Access}
	if o.Policy == Refuse {
		return errs.New(errs.ErrDenied, "the %d bytes at %#x, to %v, lie in no region, and the group refuses unregistered buffers",
			s.length, s.address, s.access)
	}
	if count := o.remember(s); count > 0 {
		o.Logger.Warn("a buffer is unregistered", "address", fmt.Sprintf("%#x", s.address), "length", s.length, "access", s.access.String())
		if count == maxLogged {
			o.Logger.Warn("no more unregistered buffers will be logged", "logged", count)
		}
	}
	return nil
}

// remember returns how many there now are, or 0 if it is known or there is no room.
func (p *pins) remember(s stranger) int {
	p.logMu.Lock()
	defer p.logMu.Unlock()
	if _, known := p.logged[s]; known || len(p.logged) == maxLogged {
		return 0
	}
	p.logged[s] = struct{}{}
	return len(p.logged)
}

// prepare vets the buffers, and then pins them. The lease may be nil.
func (b *Box) prepare(peer int, uses ...Use) (*reg.Handle, error) {
	for _, u := range uses {
		if err := b.vet(u, peer); err != nil {
			return nil, err
		}
	}
	return b.pin(peer, uses...)
}

func (b *Box) pin(peer int, uses ...Use) (lease *reg.Handle, err error) {
	for _, u := range uses {
		if u.Access&Read == 0 || !b.mayPin(u.Buffer.size, peer) {
			continue
		}
		if lease == nil {
			lease = b.office.cache.NewHandle()
		}
		if err := u.Buffer.addTo(lease); err != nil {
			lease.RollBack()
			return nil, err
		}
	}
	return lease, nil
}

func (b *Buffer) addTo(lease *reg.Handle) error {
	stored, open := b.survey()
	switch {
	case stored || !open:
	case b.list != nil && b.list.Size() < int64(b.list.Len())*leastPiece:
	case b.list != nil:
		for _, r := range b.list.Regions() {
			if err := lease.AddRegion(r); err != nil {
				return err
			}
		}
	case lease.Covers(b.memory):
	default:
		if r := region.Covering(b.memory); r != nil {
			return lease.AddRegion(r)
		} else if b.guard == nil && b.size >= implicitFrom {
			return lease.AddMemory(b.memory)
		}
	}
	return nil
}

// prepareRun is prepare for a send or a receive.
func (b *Box) prepareRun(s *Spec) (*reg.Handle, error) {
	switch {
	case s.Buffer.size <= wire.MaxEager:
		return nil, nil
	case s.Verb == Send:
		return b.prepare(s.Peer, Use{s.Buffer, Read})
	default:
		return b.prepare(s.Peer, Use{s.Buffer, Write})
	}
}
