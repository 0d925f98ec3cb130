package reg

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// maxParts is how many ranges that are not whole regions a share may have and still get keys. Each is a system
// call for each rail when the share is made, and again when it is closed.
const maxParts = 16

var (
	errNeedsFlush    = errors.New("the GPU must be flushed after RDMA writes, and its owner is not told of them")
	errNeedsReadBack = errors.New("an RDMA write to a GPU is known to be complete only once it is read back, which needs Read access")
	errKeyRevoked    = errors.New("a share whose keys the peer had has been closed")
)

// ShareKeys are the remote keys of one share, at its owner. A nil pointer stands for a share that needs none.
type ShareKeys struct {
	table    *Table
	keys     *wire.Keys
	set      Set
	fallback error
	revoked  sync.Once

	mu sync.Mutex
	// holders are the peers that may have the keys. It is nil unless keys can outlive their registrations.
	holders map[Holder]struct{}
}

// A Holder is a peer that may have a share's keys. It is comparable.
type Holder interface {
	// Gone reports whether the peer has been closed or lost.
	Gone() bool
	// ResetQueues closes this side of every RMA queue to the peer before it returns.
	ResetQueues(cause error)
}

// MakeKeys registers a share's bytes for peers, with as much of the access as can be given safely.
func (t *Table) MakeKeys(l *list.List, readable, writable bool) *ShareKeys {
	if !t.HasNICs() || l.Size() == 0 {
		return nil
	}
	k := &ShareKeys{table: t}
	var access nic.Access
	if readable {
		access |= nic.RemoteRead
	}
	if writable {
		k.fallback = cmp.Or(t.rails.whyIrrevocable(nic.RemoteWrite), whyNoWriteKeys(l, readable))
		if k.fallback == nil {
			access |= nic.RemoteWrite
		}
	}
	if access != 0 {
		var err error
		t.revoking.RLock()
		k.keys, k.set, err = t.rails.registerRanges(l, access)
		t.revoking.RUnlock()
		k.fallback = cmp.Or(err, k.fallback)
	}
	if k.keys != nil && t.rails.KeysOutliveClose() {
		k.holders = make(map[Holder]struct{})
	}
	return k
}

// whyNoWriteKeys returns why a peer could not tell that GPU kernels see its writes, or nil. A completed RDMA write
// may still be on the bus, or the GPU may need a flush.
func whyNoWriteKeys(l *list.List, readable bool) error {
	for _, r := range l.Regions() {
		switch {
		case r.Registration == nil || r.Registration.GPU == nil:
		case r.Registration.Flush != nil || r.Registration.NotVisible != nil:
			return cmp.Or(r.Registration.NotVisible, errNeedsFlush)
		case !readable:
			return errNeedsReadBack
		}
	}
	return nil
}

// Describe puts the keys in a share descriptor, or else the reason that there are none.
func (k *ShareKeys) Describe(d *wire.Descriptor) {
	switch {
	case k == nil:
	case k.keys == nil:
		d.Unkeyed = k.fallback.Error()
	default:
		d.Keys = k.keys
	}
}

// Fallback returns why some of the share's access has no keys, or nil.
func (k *ShareKeys) Fallback() error {
	if k == nil {
		return nil
	}
	return k.fallback
}

// AddHolder records that a peer may have the keys. Call it before checking that the share is open, so that Revoke
// finds every peer that passed the check.
func (k *ShareKeys) AddHolder(h Holder) {
	if k == nil || k.holders == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, known := k.holders[h]; !known {
		maps.DeleteFunc(k.holders, func(other Holder, _ struct{}) bool { return other.Gone() })
		k.holders[h] = struct{}{}
	}
}

// Revoke returns once no NIC can reach the share. It needs no help from a peer. After an error a key may still work.
// A second call only waits for the first.
func (k *ShareKeys) Revoke() (err error) {
	if k != nil {
		k.revoked.Do(func() { err = k.revoke() })
	}
	return err
}

func (k *ShareKeys) revoke() error {
	k.mu.Lock()
	holders := slices.Collect(maps.Keys(k.holders))
	k.mu.Unlock()
	if len(holders) > 0 {
		k.table.revoking.Lock()
		defer k.table.revoking.Unlock()
	}
	err := k.set.Close()
	for _, h := range holders {
		h.ResetQueues(errKeyRevoked)
	}
	return err
}

// registerRanges registers exactly the bytes of a list, for peers. An error says why the list gets no keys.
func (rails Rails) registerRanges(l *list.List, access nic.Access) (*wire.Keys, Set, error) {
	if err := rails.whyIrrevocable(access); err != nil {
		return nil, nil, err
	}
	ranges, err := rangesOf(l)
	if err != nil {
		return nil, nil, err
	}
	var guards guard.Set
	for _, e := range ranges {
		guards.Add(&e.Region.Guard)
	}
	if !guards.Acquire() {
		return nil, nil, view.ErrRegionClosed
	}
	defer guards.Release()
	var registrations guard.Set
	for _, e := range ranges {
		registrations.Add(&e.Region.Registration.Guard)
	}
	if !registrations.Acquire() {
		return nil, nil, region.ErrRemapped
	}
	defer registrations.Release()

	keys := &wire.Keys{ReadOnly: access&nic.RemoteWrite == 0}
	for _, e := range ranges {
		keys.Rails |= e.Region.Registration.Rails()
	}
	byRail := make([]Set, len(rails))
	undo := func(err error) error { return errors.Join(err, slices.Concat(byRail...).Close()) }
	for i, e := range ranges {
		for rail := range keys.Rails.All() {
			r, err := rails[rail].Register(e.Region.Registration.Part(e.Off, e.Len), access)
			if err == nil {
				byRail[rail] = append(byRail[rail], r)
				continue
			}
			// The other NICs can do without this one.
			keys.Rails &^= 1 << rail
			if keys.Rails == 0 || errors.Is(err, errs.ErrLimit) {
				return nil, nil, undo(fmt.Errorf("%s: %w", rails[rail].Info().Name, err))
			}
		}
		// The first range shows how long keys are, which saves registering the rest in vain.
		if i == 0 || i == len(ranges)-1 {
			describeRanges(keys, ranges[:i+1], byRail)
			if len(ranges) > keys.Capacity() {
				return nil, nil, undo(tooManyRanges(keys.Capacity()))
			}
		}
	}
	return keys, slices.Concat(byRail...), nil
}

// describeRanges fills in keys for ranges that have been registered on each of its rails.
func describeRanges(keys *wire.Keys, ranges []list.Extent, byRail []Set) {
	*keys = wire.Keys{Rails: keys.Rails, ReadOnly: keys.ReadOnly}
	var end int64
	for i, e := range ranges {
		end += e.Len
		near := cmp.Or(e.Region.Registration.Near&keys.Rails, keys.Rails)
		keys.Ends, keys.Near, keys.NearEach = append(keys.Ends, end), keys.Near|near, append(keys.NearEach, near)
		keys.OnGPU = keys.OnGPU || e.Region.Registration.GPU != nil
		for rail := range keys.Rails.All() {
			keys.Packed = append(keys.Packed, byRail[rail][i].PackKey())
		}
	}
	if slices.Min(keys.NearEach) == keys.Near {
		keys.NearEach = nil
	}
}

// whyIrrevocable returns why a key with the access could not be revoked safely, or nil.
func (rails Rails) whyIrrevocable(access nic.Access) error {
	for _, device := range rails {
		if info := device.Info(); info.Irrevocable&access != 0 {
			return fmt.Errorf("%s serves that access in software, which may crash on a key that has been revoked", info.Name)
		}
	}
	return nil
}

func tooManyRanges(most int) error { return fmt.Errorf("it has over %d separate ranges", most) }

func rangesOf(l *list.List) (ranges []list.Extent, err error) {
	parts := 0
	for off := int64(0); off < l.Size(); {
		e := l.ExtentAt(off, l.Size())
		if e.Len < e.Region.Size {
			parts++
		}
		switch {
		case e.Region.Registration == nil:
			return nil, e.Region.Unregistered
		case parts > maxParts:
			return nil, fmt.Errorf("it has over %d separate ranges that are not whole regions", maxParts)
		case len(ranges) == wire.MaxKeyedRanges:
			return nil, tooManyRanges(wire.MaxKeyedRanges)
		}
		ranges, off = append(ranges, e), off+e.Len
	}
	return ranges, nil
}
