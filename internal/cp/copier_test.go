package cp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/cp/tree/local"
	"github.com/ferry-xfer/ferry/internal/cp/tree/remote"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A fakeTree is a tree that a test can make give a false listing, or change its files.
type fakeTree struct {
	tree.Tree
	listing []tree.Entry
	opened  func(batch []tree.Entry)
}

func (t fakeTree) List(ctx context.Context, dir string, deep bool) iter.Seq2[tree.Entry, error] {
	if t.listing == nil {
		return t.Tree.List(ctx, dir, deep)
	}
	return func(yield func(tree.Entry, error) bool) {
		for i := 0; i < len(t.listing) && yield(t.listing[i], nil); {
			i++
		}
	}
}

func (t fakeTree) Open(ctx context.Context, batch []tree.Entry) (tree.Finish, error) {
	if t.listing != nil { // whatever is asked for, it is there
		return func(context.Context) error { return nil }, nil
	}
	finish, err := t.Tree.Open(ctx, batch)
	if t.opened != nil {
		t.opened(batch)
	}
	return finish, err
}

func serve(t testing.TB, dir string, fake fakeTree) *ferry.Agent {
	agent := Must(ferry.NewAgent("server", ferry.Config{}))
	fake.Tree = local.New(agent, dir)
	server := remote.Server{Agent: agent, Tree: func() tree.Tree { return fake }, Writable: true, Logger: slog.New(slog.DiscardHandler)}
	done := Begin(func() error { return server.Serve(t.Context()) })
	t.Cleanup(func() {
		<-done
		agent.Close()
	})
	return agent
}

// A testCopy is one recursive copy over TCP, which keeps links.
type testCopy struct {
	t testing.TB
	cp.Copier
	warnings []error
}

func newTestCopy(t testing.TB) *testCopy {
	r := &testCopy{t: t, Copier: cp.Copier{Recursive: true, Links: cp.KeepLinks, FirstPause: time.Millisecond}}
	r.Warn = func(err error) { r.warnings = append(r.warnings, err) }
	return r
}

// copyTo returns all that went wrong.
func (r *testCopy) copyTo(src, dst string) (failures error) {
	r.Finder = Must(location.NewFinder("client", ferry.Config{Transports: []ferry.Transport{ferry.TCP()}}))
	defer r.Finder.Close()
	r.Report = func(err error) { failures = errors.Join(failures, err) }
	err := r.Copy(Context(r.t), []location.Location{Must(location.Parse(src))}, Must(location.Parse(dst)))
	return errors.Join(err, failures)
}

func copyTo(t testing.TB, src, dst string) error { return newTestCopy(t).copyTo(src, dst) }

func TestALyingServerStaysInside(t *testing.T) {
	for _, dst := range []string{"new", "dst"} {
		outer := treetest.Write(t, treetest.Files{"victim/f": "mine", "dst/old": "-> ../victim", "dst/hard": "-> ../victim/f"})
		victim := treetest.Attributes(t, outer+"/victim")
		listing := []tree.Entry{
			{Path: "../victim/f"},
			{Path: outer + "/victim/f"},
			{Path: "a/../../victim/f"},
			{Path: ""},
			{Path: ".", Mode: fs.ModeSymlink, Target: "victim"},
			{Path: "..", Mode: fs.ModeDir},
			{Path: "up", Mode: fs.ModeSymlink, Target: "../victim"},
			{Path: "up", Mode: fs.ModeDir},
			{Path: "up/f"},
			{Path: "absolute", Mode: fs.ModeSymlink, Target: outer},
			{Path: "absolute/victim/f"},
			{Path: "dir", Mode: fs.ModeDir | 0o755},
			{Path: "dir", Mode: fs.ModeSymlink, Target: "../victim"},
			{Path: "dir/f", Mode: 0o644},
			{Path: "old/f", Mode: 0o644},
			{Path: "hard", Mode: fs.ModeSetuid | 0o755},
			{Path: "device", Mode: fs.ModeDevice},
		}
		server := serve(t, t.TempDir(), fakeTree{listing: listing})
		WantError(t, copyTo(t, location.URL(server.Ticket()), outer+"/"+dst), nil, "leads outside", "symbolic link, not a directory")

		treetest.Want(t, treetest.Attributes(t, outer+"/victim"), victim)
		treetest.Want(t, treetest.Read(t, outer+"/victim"), treetest.Files{"f": "mine"})
		if mode := Must(os.Lstat(outer + "/" + dst + "/hard")).Mode(); mode != 0o755 {
			t.Fatalf("got mode %v", mode)
		}
	}
}

func TestAServerThatHasFewerBytesThanItSaysReplacesNothing(t *testing.T) {
	dst := treetest.Write(t, treetest.Files{"f": "old"})
	server := serve(t, treetest.Write(t, treetest.Files{"f": "new"}), fakeTree{opened: func(batch []tree.Entry) { batch[0].Size++ }})
	WantError(t, copyTo(t, location.URL(server.Ticket())+"f", dst), nil, "range")
	treetest.Want(t, treetest.Read(t, dst), treetest.Files{"f": "old"})
}

func TestABlankAnswerIsNotAnEmptyFile(t *testing.T) {
	dst := treetest.Write(t, treetest.Files{"f": "old"})
	server := serve(t, treetest.Write(t, treetest.Files{"f": "new"}), fakeTree{opened: func(batch []tree.Entry) { batch[0] = tree.Entry{} }})
	WantError(t, copyTo(t, location.URL(server.Ticket())+"f", dst), nil, `does not describe "f"`)
	treetest.Want(t, treetest.Read(t, dst), treetest.Files{"f": "old"})
}

func TestHolesAreKept(t *testing.T) {
	src := treetest.Write(t, treetest.Files{"starts": "data", "ends": "", "hollow": ""})
	Check(t, os.Truncate(src+"/starts", 8<<20))
	Check(t, os.Truncate(src+"/hollow", 1<<20))
	Must(Closing(t, Must(os.OpenFile(src+"/ends", os.O_WRONLY, 0))).WriteAt(Noise(1, 5000), 5<<20+1))
	store := s3test.Fake(t, nil)
	store.Setenv(t)
	for _, from := range []string{src + "/.", location.URL(serve(t, src, fakeTree{}).Ticket())} {
		local, served := t.TempDir(), t.TempDir()
		for dir, to := range map[string]string{local: local, served: location.URL(serve(t, served, fakeTree{}).Ticket())} {
			Check(t, copyTo(t, from, to))
			treetest.Want(t, treetest.Read(t, dir), treetest.Read(t, src))
			for _, name := range []string{"starts", "ends", "hollow"} {
				if blocks := Must(os.Stat(dir + "/" + name)).Sys().(*syscall.Stat_t).Blocks; blocks > 256 {
					t.Errorf("%s takes %d blocks", name, blocks)
				}
			}
		}
	}
	Check(t, copyTo(t, src+"/ends", "s3://bucket"))
	WantBytes(t, store.Get("ends"), Must(os.ReadFile(src+"/ends")))
}

func TestASourceThatChangesReplacesNothing(t *testing.T) {
	store := s3test.Fake(t, nil)
	store.Setenv(t)
	for cause, content := range map[string]string{"truncated from 3 to 1 bytes": "t", "source changed": "two", "changed while": "longer"} {
		src, dst := treetest.Write(t, treetest.Files{"a": "a", "f": "one", "z": "z"}), treetest.Write(t, treetest.Files{"f": "old"})
		store.Put("f", []byte("old"))
		for _, to := range []string{dst, location.URL(serve(t, dst, fakeTree{}).Ticket()), "s3://bucket"} {
			Check(t, os.WriteFile(src+"/f", []byte("one"), 0))
			Check(t, os.Chtimes(src+"/f", time.Time{}, time.Unix(1, 0)))
			server := serve(t, src, fakeTree{opened: func([]tree.Entry) { _ = os.WriteFile(src+"/f", []byte(content), 0) }})
			WantError(t, copyTo(t, location.URL(server.Ticket()), to), nil, `/f"`, cause)
			treetest.Want(t, treetest.Read(t, dst), treetest.Files{"a": "a", "f": "old", "z": "z"})
		}
		WantBytes(t, append(store.Get("f"), store.Get("z")...), []byte("oldz"))
	}
}

func TestSmallFilesShareRoundTrips(t *testing.T) {
	const count = 10_000
	files := make(treetest.Files)
	for i := range count {
		files[fmt.Sprint(i/10, "/", i)] = fmt.Sprint(i)
	}
	// Both sides are served, so that this counts a download and an upload.
	src, dst := treetest.Write(t, files), t.TempDir()
	var roundTrips atomic.Int64
	Check(t, copyTo(t, countRoundTrips(t, serve(t, src, fakeTree{}), &roundTrips), countRoundTrips(t, serve(t, dst, fakeTree{}), &roundTrips)))
	treetest.Want(t, treetest.Read(t, dst), files)
	t.Log(roundTrips.Load(), "round trips")
	if roundTrips.Load() > count/4 { // a low descriptor limit makes batches smaller
		t.Fatal("too many")
	}
}

// countRoundTrips returns a URL that leads through a proxy, which counts the times that the server speaks after the client.
func countRoundTrips(t *testing.T, server *ferry.Agent, roundTrips *atomic.Int64) string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	forward := func(to, from net.Conn, heard func()) {
		defer to.Close()
		_, _ = io.Copy(io.MultiWriter(listening(heard), to), from)
	}
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			var asked atomic.Int64
			upstream := Must(net.Dial("tcp", server.Addr()))
			running.Go(func() { forward(upstream, client, func() { asked.Store(1) }) })
			running.Go(func() { forward(client, upstream, func() { roundTrips.Add(asked.Swap(0)) }) })
		}
	})
	return strings.Replace(location.URL(server.Ticket()), server.Addr(), listener.Addr().String(), 1)
}

type listening func()

func (heard listening) Write(p []byte) (int, error) {
	heard()
	return len(p), nil
}
