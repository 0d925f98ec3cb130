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

// This file registers send buffers with NICs. That happens before an operation
// starts, and without the matcher's lock. Receive buffers are not registered,
// since a receive is copied out of the ring.

const (
	// implicitFrom is the size below which a copy costs less than registering for
	// one call.
	implicitFrom = 1 << 20
	// A list whose pieces are smaller than minPiece, on average, is quicker to
	// copy.
	minPiece = 512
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

// RegConfig says how a matcher registers memory with NICs.
type RegConfig struct {
	Policy Policy
	Bounds reg.Bounds
	Logger *slog.Logger
}

// RegCounts is the cache's counts, and how many bytes of rendezvous messages
// went to NICs each way.
type RegCounts struct {
	reg.Counts
	ZeroCopy, Copied int64
}

type registrar struct {
	RegConfig
	cache *reg.Cache // nil unless a NIC leads to some rank; fixed once all are connected

	zeroCopyBytes, copiedBytes int64 // guarded by the matcher's lock

	logMu  sync.Mutex
	logged map[unregisteredBuffer]struct{}
}

// An unregisteredBuffer is a slice that lies in no region.
type unregisteredBuffer struct {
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

// RegCounts returns the totals so far.
func (m *Matcher) RegCounts() (counts RegCounts) {
	if m.cache != nil {
		counts.Counts = m.cache.Counts()
	}
	m.mu.Lock()
	defer m.unlock()
	counts.ZeroCopy, counts.Copied = m.zeroCopyBytes, m.copiedBytes
	return counts
}

// mayRegister reports whether a buffer is large, and a NIC may carry it to or
// from the peer, which may be Any.
func (c *Comm) mayRegister(size int64, peer int) bool {
	if size <= wire.MaxEager || c.matcher.cache == nil {
		return false
	}
	if peer != Any {
		return c.remoteOf(peer).hasNIC
	}
	return slices.ContainsFunc(c.members, func(member int) bool { return c.matcher.remotes[member].hasNIC })
}

// checkPolicy logs or refuses an unregistered buffer.
func (c *Comm) checkPolicy(u Use, peer int) error {
	m, memory := c.matcher, u.Buffer.memory
	if m.Policy == Allow || u.Buffer.guard != nil || !c.mayRegister(int64(len(memory)), peer) || region.Covering(memory) != nil {
		return nil
	}
	s := unregisteredBuffer{hostmem.Address(memory), len(memory), u.Access}
	if m.Policy == Refuse {
		return errs.New(errs.ErrDenied, "the %d bytes at %#x, to %v, lie in no region, and the group refuses unregistered buffers",
			s.length, s.address, s.access)
	}
	if count := m.remember(s); count > 0 {
		m.Logger.Warn("a buffer is unregistered", "address", fmt.Sprintf("%#x", s.address), "length", s.length, "access", s.access.String())
		if count == maxLogged {
			m.Logger.Warn("no more unregistered buffers will be logged", "logged", count)
		}
	}
	return nil
}

// remember returns how many buffers have now been logged, or 0 if this one is
// known or there is no room.
func (r *registrar) remember(s unregisteredBuffer) int {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	if _, known := r.logged[s]; known || len(r.logged) == maxLogged {
		return 0
	}
	r.logged[s] = struct{}{}
	return len(r.logged)
}

// checkAndRegister applies the policy to the buffers, and then registers them.
// The handle may be nil.
func (c *Comm) checkAndRegister(peer int, uses ...Use) (*reg.Handle, error) {
	for _, u := range uses {
		if err := c.checkPolicy(u, peer); err != nil {
			return nil, err
		}
	}
	return c.register(peer, uses...)
}

func (c *Comm) register(peer int, uses ...Use) (regs *reg.Handle, err error) {
	for _, u := range uses {
		if u.Access&Read == 0 || !c.mayRegister(u.Buffer.size, peer) {
			continue
		}
		if regs == nil {
			regs = c.matcher.cache.NewHandle()
		}
		if err := u.Buffer.addTo(regs); err != nil {
			regs.RollBack()
			return nil, err
		}
	}
	return regs, nil
}

func (b *Buffer) addTo(regs *reg.Handle) error {
	stored, open := b.inspect()
	switch {
	case stored || !open:
	case b.list != nil && b.list.Size() < int64(b.list.Len())*minPiece:
	case b.list != nil:
		for _, r := range b.list.Regions() {
			if err := regs.AddRegion(r); err != nil {
				return err
			}
		}
	case regs.Covers(b.memory):
	default:
		if r := region.Covering(b.memory); r != nil {
			return regs.AddRegion(r)
		} else if b.guard == nil && b.size >= implicitFrom {
			return regs.AddMemory(b.memory)
		}
	}
	return nil
}

// registerFor is checkAndRegister for a send or a receive.
func (c *Comm) registerFor(s *Spec) (regs *reg.Handle, err error) {
	if s.Buffer.size > wire.MaxEager {
		regs, err = c.registerLarge(s)
	}
	return regs, err
}

// registerLarge is apart so that registerFor is inlined.
func (c *Comm) registerLarge(s *Spec) (*reg.Handle, error) {
	if s.Kind == Send {
		return c.checkAndRegister(s.Peer, Use{s.Buffer, Read})
	}
	return c.checkAndRegister(s.Peer, Use{s.Buffer, Write})
}
