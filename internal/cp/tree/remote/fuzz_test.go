package remote

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/cp/tree/local"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func addSeeds(f *testing.F) {
	entries := []tree.Entry{
		{Path: "up/\xff", Mode: 0o644, Size: 3, ModTime: time.Unix(-1, 5)},
		{Path: "l", Mode: fs.ModeSymlink, Target: ".."},
		{Path: "l/d", Mode: fs.ModeDir, Origin: "a"},
		{Path: "f", Size: 1, Compare: true, Digest: "d"},
		{Path: "g", Size: 9, Holes: []tree.Range{{Offset: 1, Size: 2}}, Version: "v"},
		{Err: tree.ErrBusy},
	}
	for op := range opGreet + 2 {
		f.Add((&message{ID: 1, Op: op, Option: 1, Path: ".", Entries: entries, Lineage: []uint64{1 << 63}}).encode())
	}
}

func FuzzDecode(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := decode(data); err == nil {
			if again := m.encode(); len(again) > len(data) || !bytes.Equal(Must(decode(again)).encode(), again) {
				t.Fatalf("%+v does not survive encoding", m)
			}
		}
	})
}

func FuzzRequests(f *testing.F) {
	addSeeds(f)
	agent := newAgent(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		outer := treetest.Write(t, treetest.Files{"outside/secret": "secret", "served/up": "-> ../outside", "served/f": "f"})
		s := clientState{Server: &Server{Agent: agent, Writable: true}, tree: local.New(agent, outer+"/served"), handles: make(map[uint64]held)}
		request, _ := decode(data)
		if tree.Size(request.Entries) > 1<<20 {
			t.Skip("the disk would be reserved for it")
		}
		reply := Must(decode(s.answer(t.Context(), data)))
		Must(decode(s.answer(t.Context(), (&message{Op: opFinish, Handle: reply.Handle, Entries: reply.Entries}).encode())))
		treetest.Want(t, treetest.Read(t, outer+"/outside"), treetest.Files{"secret": "secret"})
	})
}

func TestTheLargestBatchFitsInAMessage(t *testing.T) {
	long := strings.Repeat("x", tree.MaxPath)
	e := tree.Entry{Path: long, Target: long, Origin: long, Size: tree.MaxSize, Err: errors.New(long), Warning: errors.New(long)}
	e.Digest, e.Version, e.Resume = long[:maxHash], long[:maxHash], e.Size
	for i := range int64(tree.MaxHoles / tree.MaxBatch) {
		e.Holes = append(e.Holes, tree.Range{Offset: 1<<52 + i<<45, Size: 1 << 44})
	}
	data := (&message{Path: long, Entries: slices.Repeat([]tree.Entry{e}, tree.MaxBatch)}).encode()
	Must(decode(data))
	if len(data) > wire.MaxNotification {
		t.Fatalf("it takes %d bytes", len(data))
	}
}
