package nixl

import (
	"bytes"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// The Python package's tests cover what its users see. These are for what needs Go's tools.

func TestMain(m *testing.M) { cudatest.Main(m) }

const ucx, posix addr.Backends = 1, 1 << 8

type testAgent struct {
	*Agent
	t testing.TB

	logMu  sync.Mutex
	logged bytes.Buffer
}

func (a *testAgent) Write(line []byte) (int, error) {
	a.logMu.Lock()
	defer a.logMu.Unlock()
	return a.logged.Write(line)
}

func (a *testAgent) hasLogged(text string) bool {
	a.logMu.Lock()
	defer a.logMu.Unlock()
	return strings.Contains(a.logged.String(), text)
}

// environment listens on loopback, and has the given NAME=value.
func environment(assignments ...string) func(string) string {
	values := map[string]string{"FERRY_LISTEN": "127.0.0.1:0"}
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func start(t testing.TB, name string, assignments ...string) *testAgent {
	return startOn(t, name, NoListener, assignments...)
}

func startOn(t testing.TB, name string, port int, assignments ...string) *testAgent {
	a := &testAgent{t: t}
	a.Agent = Must(New(Options{Name: name, Networked: true, ListenPort: port, Getenv: environment(assignments...), Log: a}))
	t.Cleanup(func() { Check(t, a.Close()) })
	return a
}

// alloc returns a copy of content that the collector knows nothing of, as Python's memory is.
func (a *testAgent) alloc(content []byte) []byte {
	memory := Must(hostmem.Alloc(len(content)))
	copy(memory, content)
	a.t.Cleanup(func() {
		Check(a.t, a.Close())
		Check(a.t, hostmem.Free(memory))
	})
	return memory
}

func rowsOf(pieces ...[]byte) (rows []addr.Row) {
	for _, piece := range pieces {
		rows = append(rows, addr.Row{Addr: uint64(hostmem.Address(piece)), Len: uint64(len(piece))})
	}
	return rows
}

func (a *testAgent) register(memory []byte) []byte {
	Check(a.t, a.Register(addr.Registration{Kind: addr.DRAM, Rows: rowsOf(memory), Backends: ucx}))
	return memory
}

func (a *testAgent) deregister(memory ...[]byte) { Must(a.Deregister(addr.DRAM, rowsOf(memory...), 0)) }

func (a *testAgent) add(metadata []byte) { Must(a.AddRemote(Context(a.t), metadata)) }

func (a *testAgent) prepareRead(owner string, kind addr.Kind, from []addr.Row) (*ferry.Request, []byte) {
	got := a.register(a.alloc(make([]byte, from[0].Len)))
	return Must(a.Prepare(Must(a.List("", addr.DRAM, rowsOf(got))), Must(a.List(owner, kind, from)))), got
}

func (a *testAgent) run(r *ferry.Request) error {
	if err := r.Start(Context(a.t), ferry.CopyOptions{}); err != nil {
		return err
	}
	return r.Wait()
}

// wantToRead checks that the memory, which is the owner's, can be read.
func (a *testAgent) wantToRead(owner string, memory []byte) {
	a.t.Helper()
	r, got := a.prepareRead(owner, addr.DRAM, rowsOf(memory))
	Check(a.t, a.run(r))
	WantBytes(a.t, got, memory)
}

func (a *testAgent) knows(name string) bool { return a.Check(name, addr.DRAM, nil) == nil }
