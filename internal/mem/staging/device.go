package staging

import (
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

var moveLists = sync.Pool{New: func() any { return new([]region.Move) }}

// DeviceCopy copies between extents of the same size that lie in devices and host memory, with no buffer between
// them. The caller holds their guards. See [region.Device] for lock.
func DeviceCopy(to, from []list.Extent, lock bool) error {
	kept := moveLists.Get().(*[]region.Move)
	moves := (*kept)[:0]
	defer func() {
		clear(moves)
		*kept = moves
		moveLists.Put(kept)
	}()

	var device region.Device
	var src list.Extent
	err := memcopy.Catch(func() {
		for _, dst := range to {
			for dst.Len > 0 {
				if src.Len == 0 {
					src, from = from[0], from[1:]
				}
				n := min(dst.Len, src.Len)
				if dst.Region.Device == nil && src.Region.Device == nil {
					copy(dst.Region.Memory[dst.Off:][:n], src.Region.Memory[src.Off:])
				} else {
					device = dst.Region.Device
					if device == nil {
						device = src.Region.Device
					}
					moves = append(moves, region.Move{Dst: dst.Region, Src: src.Region, DstOff: dst.Off, SrcOff: src.Off, Len: n})
				}
				dst.Off, dst.Len, src.Off, src.Len = dst.Off+n, dst.Len-n, src.Off+n, src.Len-n
			}
		}
	})
	if err != nil || device == nil {
		return err
	}
	return device.Copy(moves, lock)
}
