package engine

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

// An initiator checks its copies first, but the owner cannot count on that.
func TestTheOwnerEnforcesAShareItself(t *testing.T) {
	owner, initiator := newAgent(t), newAgent(t)
	peer := Must(initiator.Connect(t.Context(), owner.Ticket()))
	memory, theirs := bytes.Repeat([]byte{1}, 24), bytes.Repeat([]byte{2}, 8)
	middle := list.Range(Must(owner.Register(memory)).Region, 8, 8)
	local := list.Range(Must(initiator.Register(theirs)).Region, 0, 8)

	for name, c := range map[string]struct {
		given   ShareOptions
		writes  bool
		off     int64
		idDelta uint64
		want    error
	}{
		"write to read-only":   {ShareOptions{Readable: true}, true, 0, 0, errs.ErrDenied},
		"read from write-only": {ShareOptions{Writable: true}, false, 0, 0, errs.ErrDenied},
		"write past the end":   {ShareOptions{Writable: true}, true, 1, 0, errs.ErrRange},
		"read past the end":    {ShareOptions{Readable: true}, false, 1 << 40, 0, errs.ErrRange},
		"guessed share ID":     {ShareOptions{Writable: true}, true, 0, 256, errs.ErrRevoked},
	} {
		forged := Must(peer.Open(t.Context(), Must(owner.Share(middle, c.given)).Name())).Region
		forged.Readable, forged.Writable, forged.Size, forged.ShareID = true, true, 1<<50, forged.ShareID+c.idDelta
		dst, src := local, list.Range(forged, c.off, 8)
		if c.writes {
			dst, src = src, dst
		}
		if err := initiator.Copy(t.Context(), dst, src, nil); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if bytes.Contains(memory, []byte{2}) || bytes.Contains(theirs, []byte{1}) {
		t.Fatalf("the owner has %v and the initiator %v", memory, theirs)
	}
}

func TestAShareHasExpiredEvenIfItsTimerIsLate(t *testing.T) {
	owner, initiator := newAgent(t), newAgent(t)
	share := Must(owner.Share(list.Range(Must(owner.Alloc(8)).Region, 0, 8), ShareOptions{Readable: true}))
	remote := Must(Must(initiator.Connect(t.Context(), owner.Ticket())).Open(t.Context(), share.Name()))
	share.deadline.Store(1) // long ago, with no timer
	err := initiator.Copy(t.Context(), list.Range(Must(initiator.Alloc(8)).Region, 0, 8), list.Range(remote.Region, 0, 8), nil)
	WantError(t, err, errs.ErrRevoked)
}

// A replaceable is an object that counts its writes.
type replaceable struct {
	hook.To[*region.Capabilities]
	sliceStore
	store.Object
	writes atomic.Int32
}

func (*replaceable) Parts(int64) (int64, int) { return 1 << 20, 1 }

func (o *replaceable) Replace(context.Context, store.Content) error {
	o.writes.Add(1)
	return nil
}

func TestTheOwnerEnforcesAShareOfObjectsItself(t *testing.T) {
	owner, initiator := newAgent(t), newAgent(t)
	peer := Must(initiator.Connect(t.Context(), owner.Ticket()))
	object := &replaceable{sliceStore: sliceStore{content: make([]byte, 8)}}
	object.To = hook.New(&region.Capabilities{Self: object, Object: object})
	objects, memory := list.Range(Must(owner.Attach(object)).Region, 0, 8), list.Range(Must(owner.Alloc(8)).Region, 0, 8)
	local := list.Range(Must(initiator.Alloc(8)).Region, 0, 8)

	for name, c := range map[string]struct {
		shared    *list.List
		writable  bool
		delegates bool
		off       int64
		idDelta   uint64
		want      error
	}{
		"plain write":                  {objects, true, false, 0, 0, errs.ErrDenied},
		"delegated write to read-only": {objects, false, true, 0, 0, errs.ErrDenied},
		"delegated write past the end": {objects, true, true, 1, 0, errs.ErrRange},
		"guessed share ID":             {objects, true, true, 0, 256, errs.ErrRevoked},
		"delegated write to memory":    {memory, true, true, 0, 0, errs.ErrDenied},
		"honest delegated write":       {objects, true, true, 0, 0, nil},
	} {
		share := Must(owner.Share(c.shared, ShareOptions{Readable: true, Writable: c.writable}))
		forged := Must(peer.Open(t.Context(), share.Name())).Region
		forged.Writable, forged.ShareObjects, forged.Size, forged.ShareID = true, c.delegates, 1<<50, forged.ShareID+c.idDelta
		if err := initiator.Copy(t.Context(), list.Range(forged, c.off, 8), local, nil); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if n := object.writes.Load(); n != 1 {
		t.Fatalf("the object was written %d times", n)
	}

	initiator.config.Limits.ObjectRanges = 3
	remote := Must(peer.Open(t.Context(), Must(owner.Share(objects, ShareOptions{Writable: true})).Name())).Region
	WantError(t, initiator.Copy(t.Context(), list.Blocks(remote, 2).Pick([]int{3, 2, 1, 0}), local, nil), errs.ErrLimit, "at most 3")
}
