package engine

import (
	"errors"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

// A slowDisk keeps the memory that it is given until it is told to go on.
type slowDisk struct {
	hook.To[*region.Capabilities]
	sliceStore
	given chan []byte
	goOn  chan struct{}
}

func (d *slowDisk) Move(_ bool, pieces []store.Piece) error {
	d.given <- pieces[0].Memory
	<-d.goOn
	clear(pieces[0].Memory) // which faults if it has been unmapped
	return nil
}

func TestBothSidesStayOpenWhileAStoreHasTheMemory(t *testing.T) {
	for _, writes := range []bool{false, true} {
		a := newAgent(t)
		disk := &slowDisk{sliceStore: sliceStore{content: make([]byte, 8)}, given: make(chan []byte), goOn: make(chan struct{})}
		disk.To = hook.New(&region.Capabilities{Self: disk, Batcher: disk})
		memory, stored := Must(a.Alloc(8)), Must(a.Attach(disk))
		dst, src := list.Range(memory.Region, 0, 8), list.Range(stored.Region, 0, 8)
		if writes {
			dst, src = src, dst
		}
		copied := Begin(func() error { return a.Copy(t.Context(), dst, src, nil) })
		if given := Await(t, disk.given, "the store to be called"); &given[0] != &memory.Bytes()[0] {
			t.Error("the bytes are staged")
		}
		memoryClosed, storeClosed := Begin(memory.Close), Begin(stored.Close)
		func() {
			defer close(disk.goOn)
			WantPending(t, memoryClosed, "closing the memory")
			WantPending(t, storeClosed, "closing the store")
		}()
		Check(t, errors.Join(<-copied, <-memoryClosed, <-storeClosed))
	}
}
