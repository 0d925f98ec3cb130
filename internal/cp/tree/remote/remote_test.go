package remote

import (
	"context"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/cp/tree/local"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func newAgent(t testing.TB) *ferry.Agent {
	return Closing(t, Must(ferry.NewAgent("test", ferry.Config{})))
}

// serve returns the ticket of a writable server.
func serve(t *testing.T, dir string) (ticket string, stop func()) {
	agent := newAgent(t)
	server := Server{Agent: agent, Tree: local.New(agent, dir).ForClient, Writable: true, Logger: slog.New(slog.DiscardHandler)}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(ctx)
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return agent.Ticket(), stop
}

func dial(t *testing.T, ticket string) *Tree {
	agent := newAgent(t)
	return Must(NewDialer(agent).Greet(Context(t), Must(agent.Connect(Context(t), ticket))))
}

func TestALyingClientStaysInside(t *testing.T) {
	outer := treetest.Write(t, treetest.Files{"secret": "secret", "served/up": "-> ..", "served/leak": "-> ../secret", "served/f": "f"})
	ticket, _ := serve(t, outer+"/served")
	client, ctx := dial(t, ticket), Context(t)
	Check(t, os.Symlink(outer, outer+"/served/absolute"))
	files, attributes := treetest.Read(t, outer), treetest.Attributes(t, outer)

	for _, dir := range []string{"..", "up", "absolute", outer, "f/../..", "up/served/..", "", "..\x00"} {
		WantError(t, ErrOf(client.Stat(ctx, dir+"/secret", tree.Follow)), nil)
		for e, err := range client.List(ctx, dir, true) {
			if err == nil && e.Err == nil {
				t.Fatalf("listing %q gives %q", dir, e.Path)
			}
		}
		read := []tree.Entry{{Path: dir + "/secret"}, {Path: "leak"}}
		Check(t, Must(client.Open(ctx, read))(ctx))
		for _, e := range read {
			WantError(t, e.Err, nil)
		}
		for _, mode := range []fs.FileMode{0o777, fs.ModeDir | 0o777, fs.ModeSymlink} {
			written := []tree.Entry{{Path: dir + "/secret", Mode: mode, Target: "x"}, {Path: ".", Mode: mode, Target: "x"}}
			dirs := append(slices.Clone(written), tree.Entry{Path: dir, Mode: mode})
			Check(t, Must(client.Create(ctx, ".", written))(ctx))
			Check(t, client.SetDirAttributes(ctx, ".", dirs))
			for _, e := range append(written, dirs...) {
				WantError(t, e.Err, nil)
			}
			WantError(t, ErrOf(client.Create(ctx, dir, []tree.Entry{{Path: "planted", Mode: mode, Target: "x"}})), nil)
		}
	}
	treetest.Want(t, treetest.Read(t, outer), files)
	treetest.Want(t, treetest.Attributes(t, outer), attributes)
}

func TestAClientCannotCommitWhatItHasNotWritten(t *testing.T) {
	dir := treetest.Write(t, treetest.Files{"f": "old"})
	ticket, _ := serve(t, dir)
	client, ctx := dial(t, ticket), Context(t)
	batch := []tree.Entry{{Path: "f", Size: 5}, {Path: "tool", Mode: fs.ModeSetuid | fs.ModeSetgid | 0o755}, {Path: "device", Mode: fs.ModeDevice}}
	Check(t, Must(client.Create(ctx, ".", batch))(ctx))
	WantError(t, batch[0].Err, nil, "only 0 of its 5 bytes")
	treetest.Want(t, treetest.Read(t, dir), treetest.Files{"f": "old", "tool": ""})
	if mode := Must(os.Stat(dir + "/tool")).Mode(); mode != 0o755 {
		t.Fatalf("got mode %v", mode)
	}
}

func TestAFileCannotBeWrittenOnceItIsInPlace(t *testing.T) {
	ticket, _ := serve(t, t.TempDir())
	client, ctx := dial(t, ticket), Context(t)
	reply := Must(client.call(ctx, message{Op: opCreate, Path: ".", Entries: []tree.Entry{{Path: "f", Size: 1}}}))
	agent, share := client.dialer.agent, client.shareOf(Must(wire.ParseDescriptor([]byte(reply.Share))))
	write := func() error {
		return agent.Copy(ctx, share.Range(0, 1), Must(agent.Alloc(1)).All(), ferry.CopyOptions{})
	}
	Check(t, write())
	Check(t, Must(client.call(ctx, message{Op: opFinish, Handle: reply.Handle, Entries: reply.Entries})).Entries[0].Err)
	WantError(t, write(), ferry.ErrRevoked)
}

func TestWhatAClientHoldsIsBoundedAndTakenBack(t *testing.T) {
	dir := t.TempDir()
	ticket, stop := serve(t, dir)
	fillHandles := func() *Tree {
		client := dial(t, ticket)
		create := func(n int) error {
			return ErrOf(client.Create(Context(t), ".", slices.Repeat([]tree.Entry{{Path: "f", Size: 1}}, n)))
		}
		WantError(t, create(tree.MaxBatch+1), nil, "a batch may have 256")
		for range maxHandles {
			Check(t, create(1))
		}
		WantError(t, create(1), nil, fmt.Sprint("may hold only ", maxHandles))
		return client
	}
	first, _ := fillHandles(), fillHandles()
	if temporaries := Must(os.ReadDir(dir)); len(temporaries) != 2*maxHandles {
		t.Fatalf("the second client's sweep has left %d files", len(temporaries))
	}
	WantError(t, ErrOf(dial(t, ticket).call(Context(t), message{Op: opFinish, Handle: 1})), nil, "no such listing or batch")

	Check(t, first.peer.Close())
	Eventually(t, "only the second client's files to be left", func() bool { return len(Must(os.ReadDir(dir))) == maxHandles })
	stop()
	treetest.Want(t, treetest.Read(t, dir), nil)
}

// Fewer handles than may be held are enough to hold too many bytes.
func TestTheEntriesThatAClientHoldsAreBounded(t *testing.T) {
	agent := newAgent(t)
	s := clientState{Server: &Server{Agent: agent}, tree: local.New(agent, t.TempDir()), handles: make(map[uint64]held)}
	perform := func(request message, bytes int) (reply message, err error) {
		err = s.perform(t.Context(), &request, &reply, bytes)
		return reply, err
	}
	first := Must(perform(message{Op: opOpen}, maxHeld))
	WantError(t, ErrOf(perform(message{Op: opOpen}, 1)), nil, "96 MiB of entries")
	Must(perform(message{Op: opFinish, Handle: first.Handle}, 1))
	Must(perform(message{Op: opOpen}, maxHeld))
	s.releaseAll(t.Context())
}

func TestAClientThatDoesNotListenStallsNoOther(t *testing.T) {
	ticket, _ := serve(t, t.TempDir())
	small, large := (&message{Op: opStat, Path: "."}).encode(), make([]byte, wire.MaxNotification)
	for _, c := range []struct {
		request []byte
		tooMany int
	}{{small, maxHandles + 1}, {large, maxWaiting/len(large) + 1}} {
		unresponsive := hook.Follow[*engine.Peer](Must(newAgent(t).Connect(Context(t), ticket)))
		for range maxSending/minReply + maxWorking {
			_ = unresponsive.Notify(Context(t), channel, small) // these fill what may be on its way, unless they overtake the workers
		}
		dial(t, ticket)

		for range c.tooMany {
			_ = unresponsive.Notify(Context(t), channel, c.request) // it fails once the client has been dropped
		}
		Await(t, unresponsive.Done(), "the client to be dropped")
		dial(t, ticket)
	}
}

func TestAListingIsPaged(t *testing.T) {
	files := make(treetest.Files)
	for i := range 1500 {
		files[fmt.Sprintf("%04d", i)] = "-> " + strings.Repeat("t", 1000)
	}
	ticket, _ := serve(t, treetest.Write(t, files))
	client, got := dial(t, ticket), make(treetest.Files)
	for range maxHandles { // a listing that is left early must not keep its handle
		for range client.List(Context(t), ".", true) {
			break
		}
	}
	before := client.dialer.lastID.Load()
	for e, err := range client.List(Context(t), ".", true) {
		Check(t, err)
		got[e.Path] = "-> " + e.Target
	}
	treetest.Want(t, got, files)
	if pages := client.dialer.lastID.Load() - before; pages != 2 {
		t.Fatalf("got %d pages", pages)
	}
}

func TestAMalformedReplyIsAnError(t *testing.T) {
	server := newAgent(t)
	inner := hook.Follow[*engine.Agent](server)
	inner.OpenChannel(channel)
	dialer, ctx := NewDialer(newAgent(t)), Context(t)
	client := &Tree{dialer: dialer, peer: Must(dialer.agent.Connect(ctx, server.Ticket()))}
	for cause, spoil := range map[string]func([]byte) []byte{
		"answers for 0 entries of 1": func(reply []byte) []byte { return reply },
		"different versions":         func(reply []byte) []byte { return append([]byte{version + 1}, reply[1:]...) },
		"a bad number":               func(reply []byte) []byte { return reply[:3] },
	} {
		opened := Begin(func() error { return ErrOf(client.Open(ctx, make([]tree.Entry, 1))) })
		notification := Must(inner.NextNotification(ctx, channel))
		Check(t, notification.From.Notify(ctx, channel, spoil((&message{ID: Must(decode(notification.Data)).ID}).encode())))
		WantError(t, Await(t, opened, "the call"), nil, cause)
	}
}

// A listing holds the names of its directories, however short its request was.
func TestAClientHoldsFewerListingsThanBatches(t *testing.T) {
	s := clientState{Server: new(Server), tree: endlessTree{}, handles: make(map[uint64]held)}
	defer s.releaseAll(t.Context())
	list := func() error { return s.perform(t.Context(), &message{Op: opList, Path: "."}, new(message), 1) }
	for range 16 {
		Check(t, list())
	}
	WantError(t, list(), nil, "may hold only")
}

// An endlessTree has listings that never end.
type endlessTree struct{ tree.Tree }

func (endlessTree) List(context.Context, string, bool) iter.Seq2[tree.Entry, error] {
	return func(yield func(tree.Entry, error) bool) {
		for yield(tree.Entry{Path: "f"}, nil) {
			continue
		}
	}
}
