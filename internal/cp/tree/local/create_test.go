package local

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestACopysBatchesShareOneBoundOnSyncs(t *testing.T) {
	dir, ctx := treetest.Write(t, treetest.Files{"f": "old"}), Context(t)
	busy := New(Closing(t, Must(ferry.NewAgent("test", ferry.Config{}))), dir)
	for range maxSyncs { // as its other batches would
		busy.syncs <- struct{}{}
	}
	create := func(in tree.Tree, name string) tree.Finish {
		return Must(in.Create(ctx, ".", []tree.Entry{{Path: name, Mode: 0o644}}))
	}
	finish := create(busy, "f")
	replaced := Begin(func() error { return finish(ctx) })
	WantPending(t, replaced, "a sync beyond the bound")
	Check(t, create(busy, "new")(ctx))
	Check(t, create(busy.ForClient(), "f")(ctx))

	<-busy.syncs
	Check(t, Await(t, replaced, "the sync"))
	treetest.Want(t, treetest.Read(t, dir), treetest.Files{"f": "", "new": ""})
}
