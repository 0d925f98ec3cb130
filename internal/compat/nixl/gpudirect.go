package nixl

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store/gds"
)

// Only NIXL's GDS back ends copy between files and GPU memory, so every such copy is offered to cuFile.

// MoveGPU is that of [region.GPUDirect], for pieces of any fileStores. A caller's file is registered with cuFile only
// while batches use it, since cuFile would keep it open.
func (*fileStore) MoveGPU(ctx context.Context, write bool, pieces []region.GPUPiece) (whyStaged error) {
	for len(pieces) > 0 && ctx.Err() == nil {
		needed, n := nextFiles(len(pieces), func(i int) *fileStore { return pieces[i].File.(*fileStore) })
		group := pieces[:n]
		err := withOpen(needed, func(opened []*openFile) error {
			for i, p := range group {
				s := p.File.(*fileStore)
				f := s.ownGDS
				if f == nil {
					f = opened[slices.Index(needed, s.callers)].gdsStore()
				}
				group[i].File = hook.Follow(f).GPUDirect
			}
			whyStaged = cmp.Or(whyStaged, group[0].File.MoveGPU(ctx, write, group))
			return nil
		})
		whyStaged, pieces = cmp.Or(whyStaged, err), pieces[n:]
	}
	return whyStaged
}

// gdsStore follows openStore.
func (o *openFile) gdsStore() *gds.File {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.gds == nil {
		o.gds = gds.New(o.store)
	}
	return o.gds
}
