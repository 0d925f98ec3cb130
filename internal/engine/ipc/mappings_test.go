package ipc

import (
	"context"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A silentOwner gives its layout, but nobody serves the socket that it names.
type silentOwner struct{ Peer }

func (silentOwner) Layout(context.Context, *region.Region) (*wire.Layout, error) {
	return &wire.Layout{Mappings: make([]mapref.Token, 1)}, nil
}

func (silentOwner) Import(ctx context.Context, _ socketdir.Dir, _ mapref.Token) (region.Import, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAMappingThatALivePeerNeverHandsOverIsGivenUp(t *testing.T) {
	mappings, remote := NewMappings(silentOwner{}, "", time.Millisecond), new(region.Region)
	mapped := Begin(func() error { return ErrOf(mappings.mapShare(t.Context(), remote, remote, silentOwner{})) })
	WantError(t, Await(t, mapped, "the mapping"), wire.ErrUnmapped)
}
