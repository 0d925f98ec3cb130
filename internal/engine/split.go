package engine

import (
	"context"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A split is the mover of a [plan.Split]. It has a nested request for each part, so that each takes its own route.
type split []*Request

func (p *Peer) newSplit(parts []plan.Plan) (s split) {
	for _, part := range parts {
		r := p.newRequest(kind(part.Direction))
		r.plan, r.size, r.nested = part, part.Src.Size(), true
		s = append(s, r)
	}
	return s
}

func (s split) Move(ctx context.Context, t plan.Transfer) error {
	return parallel.Each(ctx, wire.MaxRails, slices.Values(s), func(ctx context.Context, r *Request) error {
		if err := r.perform(ctx, 0, nil); err != nil {
			return err
		}
		if why := r.Fallback(); why != nil {
			t.FellBack(why)
		}
		t.Advance(r.size)
		return nil
	})
}
