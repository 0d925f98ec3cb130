package ipc

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An outdated is a peer, a GPU and an import in one. Its mapping ends between a copy and the confirmation, which then
// succeeds, as it does once an importer of memory that has been replaced has unmapped.
type outdated struct {
	Peer
	region.Device
	plan.Transfer
	closing bool
	copies  int
}

func (*outdated) Layout(context.Context, *region.Region) (*wire.Layout, error) {
	return &wire.Layout{Mappings: make([]mapref.Token, 1), Ranges: []wire.MappedRange{{End: 8}}}, nil
}

func (o *outdated) Confirmation(...*region.Region) func(context.Context) error {
	return func(context.Context) error {
		o.closing = true
		return nil
	}
}

func (o *outdated) Import(context.Context, socketdir.Dir, mapref.Token) (region.Import, error) {
	return o, nil
}

func (o *outdated) Bytes() *region.Region {
	r := region.New(region.Stored, 8, nil)
	r.Device, r.Importer = o, o
	return r
}

func (o *outdated) Copy([]region.Move, bool) error {
	o.copies++
	return nil
}

func (o *outdated) Scratch(int64) (region.Import, error) { return o, nil }
func (o *outdated) Closing() bool                        { return o.closing }
func (*outdated) Close() error                           { return nil }
func (*outdated) Advance(int64)                          {}

func TestACopyFromAMappingThatEndsBeforeItsConfirmationDoesNotCount(t *testing.T) {
	for name, transfer := range map[string]func(o *outdated, ms *Mappings, remote *region.Region) error{
		"read": func(o *outdated, ms *Mappings, remote *region.Region) error {
			p := &plan.Plan{Direction: plan.Read, Dst: list.Range(o.Bytes(), 0, 8), Src: list.Range(remote, 0, 8), Importer: o}
			return ms.NewMover(p).Move(t.Context(), o)
		},
		"write": func(o *outdated, ms *Mappings, remote *region.Region) error {
			to := &view.View{Extents: []list.Extent{{Region: o.Bytes(), Len: 8}}}
			return ms.ServeWrite(t.Context(), to, remote, errors.ErrUnsupported)
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := new(outdated)
			WantError(t, transfer(o, NewMappings(o, "", time.Hour), region.New(region.Remote, 8, nil)), wire.ErrUnmapped)
			if o.copies != 1 {
				t.Errorf("there were %d copies", o.copies)
			}
		})
	}
}
