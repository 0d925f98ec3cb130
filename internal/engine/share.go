package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/engine/ipc"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errShareEnded = errs.New(errs.ErrRevoked, "the share has been closed or has expired")

// ShareOptions says what a share allows.
type ShareOptions struct {
	Name               string
	Readable, Writable bool
	TTL                time.Duration
	Mappable           bool
	nested             bool
	pulled             bool // it is nested, and the peer is to read it from its exposed regions
}

// A Share gives peers access to a list. Its guard stands in for those of its regions, since a region closes its shares
// before it frees anything.
type Share struct {
	agent      *Agent
	name       string
	list       *list.List
	descriptor wire.Descriptor
	guard      guard.Guard
	nested     bool // it is part of a request, and is not counted
	// loadFailure is the first error of a store that a peer has read, if this is the source of a delegated write.
	loadFailure atomic.Pointer[error]
	keys        *reg.ShareKeys
	exposed     []*Region   // whose keys are in its layout
	requested   atomic.Bool // a peer has named it
	mappingExport

	mu       sync.Mutex
	deadline atomic.Int64 // on the clock, or zero; written under mu
	timer    *time.Timer
	expired  bool

	closeOnce sync.Once
	done      chan struct{}
}

// Share gives peers access to l.
func (a *Agent) Share(l *list.List, options ShareOptions) (*Share, error) {
	side, err := plan.Inspect(l, a)
	switch {
	case err != nil:
		return nil, err
	case side.Peer != nil:
		return nil, errs.New(errs.ErrRange, "the list belongs to peer %q, and only its owner can share it", side.Peer.Name())
	case options.Writable && !side.Writable:
		return nil, errs.New(errs.ErrDenied, "the list has a region that cannot be written")
	case options.Mappable && !options.Readable:
		return nil, errs.New(errs.ErrDenied, "a peer that maps a share can read it, so Mappable needs Read access")
	case options.TTL < 0:
		return nil, errs.New(errs.ErrRange, "the TTL is %v", options.TTL)
	}
	if err := checkShareName(options.Name); err != nil {
		return nil, err
	}
	if options.Writable && side.Objects {
		if err := plan.CheckWholeObjects(l, a.config.Limits.ObjectRanges); err != nil {
			return nil, err
		}
	}
	s := &Share{agent: a, name: options.Name, list: l, nested: options.nested, done: make(chan struct{})}
	if s.name == "" {
		s.name = rand.Text()
	}
	s.descriptor = wire.Descriptor{Size: l.Size(), Readable: options.Readable, Writable: options.Writable, Staged: side.Staged, Objects: side.Objects}
	if !a.tasks.Acquire() {
		return nil, errAgentClosed
	}
	defer a.tasks.Release()
	checkRemaps(l)
	if options.Mappable {
		s.export()
	}
	switch {
	case options.pulled:
		s.useExposedRegions(wire.MaxPulledLayout)
	case !s.nested && !s.useExposedRegions(wire.MaxExposedLayout):
		s.keys = a.regTable.MakeKeys(l, options.Readable, options.Writable)
		s.keys.Describe(&s.descriptor)
	}
	s.descriptor.Pulls = options.Writable && a.regTable.HasNICs() && plan.WhyNotFilled(l) == nil
	if err := a.publish(s); err != nil {
		return nil, errors.Join(err, s.keys.Revoke())
	}
	if options.TTL > 0 {
		_ = s.Renew(options.TTL) // fails only if a region has just closed the share
	}
	return s, nil
}

func checkShareName(name string) error {
	if len(name) > wire.MaxName {
		return errs.New(errs.ErrLimit, "a share's name of %d bytes is longer than %d", len(name), wire.MaxName)
	}
	return nil
}

func (a *Agent) publish(s *Share) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.tasks.Closing() {
		return errAgentClosed
	}
	if err := checkOpen(s.list); err != nil {
		return err
	}
	if other := a.sharesByName[s.name]; (other != nil && other.live()) || s.name == probe.name {
		return errs.New(errs.ErrExists, "another share is named %q", s.name)
	}
	for s.descriptor.ID == 0 || s.descriptor.ID == wire.ProbeID || a.sharesByID[s.descriptor.ID] != nil {
		s.descriptor.ID = randomID()
	}
	a.sharesByName[s.name], a.sharesByID[s.descriptor.ID] = s, s
	if !s.nested {
		a.counters.BeginShare()
	}
	for _, bytes := range s.list.Regions() {
		r := a.regions[bytes]
		if r.shares == nil {
			r.shares = make(map[*Share]struct{})
		}
		r.shares[s] = struct{}{}
		if s.descriptor.Mappable.LayoutSize > 0 && !s.nested {
			r.offer(s)
		}
	}
	return nil
}

func (a *Agent) unpublish(s *Share) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sharesByName[s.name] == s {
		delete(a.sharesByName, s.name)
	}
	delete(a.sharesByID, s.descriptor.ID)
	for _, bytes := range s.list.Regions() {
		r := a.regions[bytes]
		delete(r.shares, s)
		delete(r.offered, s)
	}
}

func (a *Agent) shareByName(name []byte) *Share {
	if string(name) == probe.name {
		return probe
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sharesByName[string(name)]
}

func (a *Agent) shareByID(id uint64) *Share {
	if id == wire.ProbeID {
		return probe
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sharesByID[id]
}

// Name returns the name that peers open.
func (s *Share) Name() string { return s.name }

// Done is closed once no peer is touching the share, and none can.
func (s *Share) Done() <-chan struct{} { return s.done }

// Fallback returns why the share lacks keys though its agent has NICs, and why it cannot be mapped though it opts in.
func (s *Share) Fallback() error {
	unkeyed := s.keys.Fallback()
	if s.hasLostKeys() {
		unkeyed = region.ErrRemapped
	}
	if s.unmapped == nil {
		return unkeyed
	}
	return errs.Also(unkeyed, s.unmapped)
}

// addKeyHolder records that p may have the share's keys. Call it before live.
func (s *Share) addKeyHolder(p *Peer) {
	s.requested.Store(true)
	s.keys.AddHolder((*keyHolder)(p))
	for _, r := range s.exposed {
		r.keys.AddHolder((*keyHolder)(p))
	}
}

// live reports whether peers still have access. It reads the clock itself, because a timer can be late.
func (s *Share) live() bool {
	if s.overdue() {
		s.mu.Lock()
		s.expireIfOverdue()
		s.mu.Unlock()
	}
	return !s.guard.Closing()
}

func (s *Share) overdue() bool {
	deadline := s.deadline.Load()
	return deadline != 0 && int64(clock.Now()) >= deadline
}

// expireIfOverdue runs under mu, so that a share cannot be both renewed and expired.
func (s *Share) expireIfOverdue() {
	if s.overdue() && !s.guard.Closing() {
		s.expired = true
		s.guard.StartClose()
	}
}

// Renew makes the share last for ttl from now, or for good if ttl is zero.
func (s *Share) Renew(ttl time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireIfOverdue()
	switch {
	case s.expired:
		return errs.New(errs.ErrRevoked, "the share has expired")
	case s.guard.Closing():
		return errs.New(errs.ErrClosed, "the share has been closed")
	case ttl < 0:
		return errs.New(errs.ErrRange, "the TTL is %v", ttl)
	}
	s.stopTimer()
	if ttl == 0 {
		s.deadline.Store(0)
		return nil
	}
	now := clock.Now()
	s.deadline.Store(int64(now + min(ttl, math.MaxInt64-now)))
	s.timer = time.AfterFunc(ttl, func() {
		if !s.live() {
			s.Close()
		}
	})
	return nil
}

func (s *Share) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// Close turns peers away, and waits for the chunks that are being copied right now.
func (s *Share) Close() {
	s.closeOnce.Do(func() {
		s.guard.StartClose()
		s.agent.revoke(s.keys)
		s.guard.Close()
		s.mu.Lock()
		s.stopTimer()
		if !s.nested {
			s.agent.counters.EndShare(s.expired)
		}
		s.mu.Unlock()
		s.agent.unpublish(s)
		close(s.done)
	})
}

func (a *Agent) revoke(keys *reg.ShareKeys) {
	if err := keys.Revoke(); err != nil { // a key may still work, and any peer may have it
		a.config.Logger.Error("a share's keys could not be revoked, so every peer is dropped", "cause", err)
		for _, p := range a.Peers() {
			p.Close()
		}
	}
}

func closeShares(shares []*Share) {
	for _, s := range shares {
		s.guard.StartClose()
	}
	for _, s := range shares {
		s.Close()
	}
}

// mappingExport is the owner's state for a share that peers may map.
type mappingExport struct {
	// layout is an encoded wire.Layout, then that of an exposed share, or either. Peers read it past the share's end,
	// and so only while the share is live.
	layout   *list.List
	unmapped error
}

func (s *Share) export() {
	if s.descriptor.Size == 0 {
		return
	}
	layout, kind, err := ipc.Export(s.list, s.agent.conns.SocketDir())
	if err != nil {
		s.unmapped, s.descriptor.Unmapped = fmt.Errorf("%w: %w", wire.ErrUnmapped, err), err.Error()
		return
	}
	encoded := ipc.LayoutRegion(s.list, layout.Append(nil), s.agent)
	s.layout = list.Range(encoded, 0, encoded.Size)
	s.descriptor.Mappable = wire.Mappable{LayoutSize: s.layout.Size(), Owner: mapref.Here(), Kind: kind}
}

func (s *Share) inLayout(e wire.Extent) bool {
	return s.layout != nil && e.Off >= s.descriptor.Size && e.Off+e.Len <= s.descriptor.Size+s.layout.Size()
}

// checkConditions is for a read of the layout, which confirms a copy from any part of the share.
func (s *Share) checkConditions() error {
	for _, r := range s.list.Regions() {
		if err := r.CheckConditions(); err != nil {
			return err
		}
		if s.exposed != nil && isRemapped(r) { // the keys reach the old memory, or have been revoked
			return errShareEnded
		}
	}
	return nil
}

// offersMappings reports whether each of a list's regions is in a share that has opted in, and is live.
func (a *Agent) offersMappings(l *list.List) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, bytes := range l.Regions() {
		if r := a.regions[bytes]; r == nil || !r.offersMapping() {
			return false
		}
	}
	return true
}

func (r *Region) offer(s *Share) {
	if r.offered == nil {
		r.offered = make(map[*Share]struct{})
	}
	r.offered[s] = struct{}{}
}

func (r *Region) offersMapping() bool {
	for s := range r.offered {
		if !s.guard.Closing() {
			return true
		}
	}
	return false
}

var zeros [wire.MaxBody]byte

// probe is a share that every agent has, so that a peer can measure the path to it without the program's help.
var probe = func() *Share {
	block := list.Range(&region.Region{Size: int64(len(zeros)), Memory: zeros[:]}, 0, int64(len(zeros)))
	all := list.Concat(slices.Repeat([]*list.List{block}, wire.ProbeSize/len(zeros)))
	return &Share{name: wire.ProbeName, list: all, descriptor: wire.Descriptor{ID: wire.ProbeID, Size: all.Size(), Readable: true}}
}()
