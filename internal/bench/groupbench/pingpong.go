package groupbench

import (
	"context"

	"github.com/ferry-xfer/ferry/group"
)

// prepareRoundTrip returns a call in which rank 0 sends and then receives, and rank 1 does the opposite.
func prepareRoundTrip(g *group.Group, dst, src group.Buffer) (call, error) {
	const tag = 0
	other := 1 - g.Rank()
	send, err := g.PrepareSend(other, tag, src)
	if err != nil {
		return nil, err
	}
	receive, err := g.PrepareRecv(other, tag, dst)
	if err != nil {
		return nil, err
	}
	steps := [...]*group.Request{send, receive}
	if g.Rank() == 1 {
		steps = [...]*group.Request{receive, send}
	}
	return func(ctx context.Context) error {
		for _, request := range steps {
			if err := request.Start(ctx); err != nil {
				return err
			}
			if _, err := request.Wait(); err != nil {
				return err
			}
		}
		return nil
	}, nil
}
