package mooncake

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// The Python package's tests cover what its users see. These are for what needs Go's tools.

func TestMain(m *testing.M) { cudatest.Main(m) }

const overTCP = "FERRY_TRANSPORT=tcp"

type testEngine struct {
	*Engine
	t testing.TB

	logMu  sync.Mutex
	logged bytes.Buffer
}

func (e *testEngine) Write(line []byte) (int, error) {
	e.logMu.Lock()
	defer e.logMu.Unlock()
	return e.logged.Write(line)
}

func (e *testEngine) hasLogged(text string) bool {
	e.logMu.Lock()
	defer e.logMu.Unlock()
	return strings.Contains(e.logged.String(), text)
}

// environment listens on loopback, with no RDMA, and has the given NAME=value.
func environment(assignments ...string) func(string) string {
	values := map[string]string{"FERRY_LISTEN": "127.0.0.1:0", "MC_FORCE_TCP": "1"}
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func start(t testing.TB, assignments ...string) *testEngine {
	return startOn(t, "127.0.0.1", assignments...)
}

func startOn(t testing.TB, host string, assignments ...string) *testEngine {
	e := &testEngine{t: t}
	e.Engine = Closing(t, Must(New(Options{Host: host, Getenv: environment(assignments...), Log: e})))
	return e
}

func (e *testEngine) name() string { return fmt.Sprint("127.0.0.1:", e.Port()) }

func (e *testEngine) behindProxy() *fault.Proxy {
	proxy := Must(fault.NewProxy(e.name()))
	e.t.Cleanup(proxy.Close)
	return proxy
}

// register returns a copy of content that the collector knows nothing of, as Python's memory is.
func (e *testEngine) register(content []byte) []byte {
	memory := Must(hostmem.Alloc(len(content)))
	copy(memory, content)
	e.t.Cleanup(func() {
		Check(e.t, e.Close())
		Check(e.t, hostmem.Free(memory))
	})
	Check(e.t, e.Register(rowsOf(memory)))
	return memory
}

func rowsOf(pieces ...[]byte) (rows []addr.Row) {
	for _, piece := range pieces {
		rows = append(rows, addr.Row{Addr: uint64(hostmem.Address(piece)), Len: uint64(len(piece))})
	}
	return rows
}

func (e *testEngine) submit(target string, write bool, local, remote []byte) *Transfer {
	return Must(e.Submit(Batch{Target: target, Write: write, Local: rowsOf(local), Remote: rowsOf(remote)}))
}

func (e *testEngine) result(transfer *Transfer) error {
	e.t.Helper()
	Await(e.t, transfer.Done(), "the transfer ends")
	return transfer.Err()
}
