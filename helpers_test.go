package ferry_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/leaktest"
)

// patience bounds every wait for something that should happen. No test measures speed with it.
const patience = 30 * time.Second

// pause gives something that must not happen the time to happen.
const pause = 50 * time.Millisecond

var noOptions ferry.CopyOptions

func TestMain(m *testing.M) {
	runOwnerIfAsked()
	leaktest.Main(m)
}

// A pair is an owner of memory, and an initiator that is connected to it.
type pair struct {
	t                testing.TB
	ctx              context.Context
	path             string
	owner, initiator *ferry.Agent
	peer             *ferry.Peer // the owner, as the initiator sees it
}

// onEveryPath runs a test between two agents on each transport, and on an agent connected to itself.
func onEveryPath(t *testing.T, test func(*testing.T, *pair)) {
	onEveryTransport(t, test)
	t.Run("self", func(t *testing.T) {
		p := &pair{t: t, ctx: testContext(t), path: "local", owner: newAgent(t, "owner", ferry.Config{})}
		p.initiator, p.peer = p.owner, must(p.owner.Connect(p.ctx, p.owner.Ticket()))
		test(t, p)
	})
}

func onEveryTransport(t *testing.T, test func(*testing.T, *pair)) {
	if runtime.GOOS == "linux" {
		t.Run("shm", func(t *testing.T) { test(t, newPair(t, "shm", ferry.Config{})) })
	}
	t.Run("tcp", func(t *testing.T) { test(t, newPair(t, "tcp", tcpOnly())) })
	t.Run("tls", func(t *testing.T) {
		config := tcpOnly()
		config.TLS = newAuthority(t).issue(t)
		test(t, newPair(t, "tcp", config))
	})
}

func tcpOnly() ferry.Config { return ferry.Config{Transports: []ferry.Transport{ferry.TCP()}} }

func newPair(t testing.TB, path string, config ferry.Config) *pair {
	p := &pair{t: t, ctx: testContext(t), path: path, owner: newAgent(t, "owner", config), initiator: newAgent(t, "initiator", config)}
	p.peer = must(p.initiator.Connect(p.ctx, p.owner.Ticket()))
	return p
}

func newAgent(t testing.TB, name string, config ferry.Config) *ferry.Agent {
	agent := must(ferry.NewAgent(name, config))
	t.Cleanup(func() { check(t, agent.Close()) })
	return agent
}

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// lend shares a list of the owner's for reading and writing, and opens it at the initiator.
func (p *pair) lend(l ferry.List) (*ferry.Share, *ferry.Region) {
	share := must(p.owner.Share(l, ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
	return share, must(p.peer.Open(p.ctx, share.Name()))
}

// remote returns memory of the owner's, and the initiator's region for it.
func (p *pair) remote(content []byte) *ferry.Region {
	_, region := p.lend(must(p.owner.Register(content)).All())
	return region
}

func (p *pair) local(content []byte) *ferry.Region { return must(p.initiator.Register(content)) }

func (p *pair) copy(dst, src ferry.List) error { return p.initiator.Copy(p.ctx, dst, src, noOptions) }

func (p *pair) start(dst, src ferry.List, options ferry.CopyOptions) *ferry.Request {
	request := must(p.initiator.Prepare(dst, src))
	check(p.t, request.Start(p.ctx, options))
	return request
}

func (p *pair) wantNotification(want string) {
	p.t.Helper()
	if got := must(p.owner.NextNotification(p.ctx)); string(got.Data) != want {
		p.t.Fatalf("got notification %.40q, want %.40q", got.Data, want)
	}
}

func (p *pair) wantNoNotification() {
	p.t.Helper()
	if got, err := p.owner.NextNotification(cancelled()); err == nil {
		p.t.Fatalf("got notification %.40q, want none", got.Data)
	}
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// wantError checks an error's kind, and that it names its cause.
func wantError(t testing.TB, err, kind error, phrases ...string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) {
		t.Fatalf("got error %v, want kind %q", err, kind)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("error %q does not mention %q", err, phrase)
		}
	}
}

func wantBytes(t testing.TB, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("got %d bytes and want %d; they first differ at offset %d", len(got), len(want), at)
}

func await(t testing.TB, event <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(patience):
		t.Fatalf("still waiting for %s", what)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func noise(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func filled(value byte, size int) []byte { return bytes.Repeat([]byte{value}, size) }

func goroutinesIn(function string) int {
	stacks := make([]byte, 1<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte(function+"("))
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// lacks skips a test for want of something on this machine. In CI it fails the test instead.
func lacks(t *testing.T, what string, cause error) {
	if os.Getenv("FERRY_TEST_NO_SKIP") != "" {
		t.Fatalf("this machine has no %s: %v", what, cause)
	}
	t.Skipf("this machine has no %s: %v", what, cause)
}
