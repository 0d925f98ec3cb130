package etcd_test

import (
	"bytes"
	"context"
	"flag"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) {
	if endpoints := os.Getenv(childVariable); endpoints != "" {
		runChild(endpoints)
		return
	}
	_ = flag.Set("test.parallel", "10") // they mostly wait, so the number of cores is too low a default
	leaktest.Main(m)
}

// shortLease is for agents that are to die. On a busy machine a live one might lose it, so the rest have one
// that outlasts any test.
const shortLease, longLease = 2 * time.Second, 10 * time.Minute

func configFor(c *etcdtest.Cluster) etcd.Config {
	return etcd.Config{Endpoints: c.Endpoints(), TLS: c.TLS(), Lease: longLease, Timeout: Patience}
}

func open(t *testing.T, cfg etcd.Config) *etcd.Directory {
	t.Helper()
	dir, err := etcd.Open(Context(t), cfg)
	Check(t, err)
	t.Cleanup(func() { Check(t, dir.Close()) })
	return dir
}

func newAgent(t *testing.T, name string, cfg ferry.Config) *ferry.Agent {
	t.Helper()
	agent, err := ferry.NewAgent(name, cfg)
	Check(t, err)
	t.Cleanup(func() { Check(t, agent.Close()) })
	return agent
}

func join(t *testing.T, dir *etcd.Directory, name string) *ferry.Agent {
	t.Helper()
	return newAgent(t, name, ferry.Config{Directory: dir})
}

func connect(t *testing.T, from *ferry.Agent, name string) *ferry.Peer {
	t.Helper()
	peer, err := from.Connect(Context(t), name)
	Check(t, err)
	return peer
}

// wantTransfer reads from the owner through the peer, which proves that they are the same instance.
func wantTransfer(t *testing.T, reader *ferry.Agent, peer *ferry.Peer, owner *ferry.Agent) {
	t.Helper()
	theirs, mine := Noise(1, 1<<16), make([]byte, 1<<16)
	share := Must(owner.Share(Must(owner.Register(theirs)).All(), ferry.ShareOptions{Access: ferry.Read}))
	remote, err := peer.Open(Context(t), share.Name())
	Check(t, err)
	Check(t, reader.Copy(Context(t), Must(reader.Register(mine)).All(), remote.All(), ferry.CopyOptions{}))
	WantBytes(t, mine, theirs)
}

func awaitListed(t *testing.T, dir *etcd.Directory, want ...string) {
	t.Helper()
	Eventually(t, "the list to be "+strings.Join(want, ","), func() bool {
		agents, err := dir.Agents(Context(t))
		return err == nil && slices.EqualFunc(agents, want, func(a etcd.Agent, name string) bool { return a.Name == name })
	})
}

func records(t *testing.T, client *clientv3.Client) []*mvccpb.KeyValue {
	t.Helper()
	reply, err := client.Get(Context(t), "", clientv3.WithPrefix())
	Check(t, err)
	return reply.Kvs
}

// A watcher has the changes as "+name" and "-name". It takes the next only when the last has been read.
type watcher struct {
	t       *testing.T
	changes chan string
	present map[string]bool
}

func watch(t *testing.T, dir *etcd.Directory) *watcher {
	w := &watcher{t, make(chan string), make(map[string]bool)}
	ctx, cancel := context.WithCancel(t.Context())
	var done sync.WaitGroup
	t.Cleanup(func() { cancel(); done.Wait() })
	done.Go(func() {
		for change, err := range dir.Watch(ctx) {
			text := "+" + change.Name
			if err != nil {
				text = "!" + err.Error()
			} else if change.Left {
				text = "-" + change.Name
			}
			select {
			case w.changes <- text:
			case <-ctx.Done():
			}
		}
	})
	return w
}

// next also checks that the joins and leaves of a name alternate.
func (w *watcher) next() string {
	w.t.Helper()
	change := Await(w.t, w.changes, "a change")
	switch name := change[1:]; {
	case change[0] == '+' && !w.present[name]:
		w.present[name] = true
	case change[0] == '-' && w.present[name]:
		delete(w.present, name)
	default:
		w.t.Fatalf("got %s, with %v present", change, w.present)
	}
	return change
}

func (w *watcher) want(changes ...string) {
	w.t.Helper()
	for _, want := range changes {
		if got := w.next(); got != want {
			w.t.Fatalf("got %s, want %s", got, want)
		}
	}
}

// awaitPresent reads until exactly these are present.
func (w *watcher) awaitPresent(names ...string) {
	w.t.Helper()
	for range 10_000 {
		if len(w.present) == len(names) && !slices.ContainsFunc(names, func(name string) bool { return !w.present[name] }) {
			return
		}
		w.next()
	}
	w.t.Fatal("the changes do not stop")
}

// A logBuffer is a log that a test can wait on.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *logBuffer) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(j, nil)) }

func (j *logBuffer) await(t *testing.T, phrase string) {
	t.Helper()
	Eventually(t, "the log to say "+phrase, func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return strings.Contains(j.text.String(), phrase)
	})
}
