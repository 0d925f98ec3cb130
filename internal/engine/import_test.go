package engine

import (
	"context"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An unansweredImporter has reached a socket that nobody serves.
type unansweredImporter struct{ region.Importer }

func (unansweredImporter) Import(ctx context.Context, _ mapref.Token) (region.Import, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestALeaseThatALivePeerNeverGrantsIsGivenUp(t *testing.T) {
	p := &Peer{agent: &Agent{config: Config{PeerTimeout: time.Millisecond}}}
	remote := p.regionOf(wire.Descriptor{})
	remote.ShareLayout.Store(&wire.Layout{Mappings: make([]mapref.Token, 1)})
	charted := Begin(func() error { return ErrOf(p.chart(t.Context(), remote, remote, unansweredImporter{})) })
	WantError(t, Await(t, charted, "the mapping"), wire.ErrUnmapped)
}
