package reg

import (
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// maxParts is how many ranges that are not whole regions a share may have and still get keys. Each is a system
// call for each rail when the share is made, and again when it is closed.
const maxParts = 16

// Key registers exactly the bytes of a list that is not empty, for peers. An error says why it gets no keys.
func (rails Rails) Key(l *list.List, access nic.Access) (*wire.Keys, Set, error) {
	for _, device := range rails {
		if info := device.Info(); info.Irrevocable&access != 0 {
			return nil, nil, fmt.Errorf("%s serves that access in software, which may crash on a key that has been revoked", info.Name)
		}
	}
	ranges, err := rails.rangesOf(l)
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

	keys := &wire.Keys{Rails: len(rails), ReadOnly: access&nic.RemoteWrite == 0}
	var all Set
	var end int64
	for _, e := range ranges {
		set, err := rails.registerOnEach(e.Region.Registration.Part(e.Off, e.Len), access)
		if err != nil {
			return nil, nil, errors.Join(err, all.Close())
		}
		end += e.Len
		keys.OnGPU = keys.OnGPU || e.Region.Registration.GPU != nil
		all, keys.Ends = append(all, set...), append(keys.Ends, end)
		for _, r := range set {
			keys.Targets = append(keys.Targets, r.Remote())
		}
	}
	return keys, all, nil
}

func (rails Rails) rangesOf(l *list.List) (ranges []list.Extent, err error) {
	most, parts := wire.MaxKeyedRanges(len(rails)), 0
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
		case len(ranges) == most:
			return nil, fmt.Errorf("it has over %d separate ranges", most)
		}
		ranges, off = append(ranges, e), off+e.Len
	}
	return ranges, nil
}
