package addr

import (
	"log/slog"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const network, storage Backends = 1, 1 << 8

// A testAgent is the smallest front end: it registers only memory, and knows one peer.
type testAgent struct {
	*Registry
	public *ferry.Agent
	remote *Remote
	t      testing.TB
}

func start(t testing.TB, name string) *testAgent {
	a := Closing(t, Must(ferry.NewAgent(name, ferry.Config{})))
	registry := Must(NewRegistry(hook.Follow(a), nil, true, slog.Default()))
	t.Cleanup(registry.Close)
	return &testAgent{Registry: registry, public: a, t: t}
}

// startPair returns two agents, of which the second can load snapshots of the first.
func startPair(t testing.TB) (owner, peer *testAgent) {
	owner, peer = start(t, "owner"), start(t, "peer")
	peer.remote = NewRemote(Must(peer.agent.ConnectAsync(owner.public.Ticket(), "owner")))
	return owner, peer
}

// ownersTable returns the table in which the agent finds the owner's memory.
func (a *testAgent) ownersTable() *Table {
	if a.remote != nil {
		return &a.remote.Table
	}
	return &a.Table
}

func (a *testAgent) prepareRead(from []Row) (*ferry.Request, []byte) {
	got := a.register(a.alloc(make([]byte, from[0].Len)))
	return Must(a.public.Prepare(Must(a.List(DRAM, rowsOf(got))), Must(a.ownersTable().List(DRAM, from)))), got
}

// alloc returns a copy of content that the collector knows nothing of, as Python's memory is.
func (a *testAgent) alloc(content []byte) []byte {
	memory := Must(hostmem.Alloc(len(content)))
	copy(memory, content)
	a.t.Cleanup(func() {
		Check(a.t, a.public.Close())
		Check(a.t, hostmem.Free(memory))
	})
	return memory
}

func rowsOf(pieces ...[]byte) (rows []Row) {
	for _, piece := range pieces {
		rows = append(rows, Row{Addr: uint64(hostmem.Address(piece)), Len: uint64(len(piece))})
	}
	return rows
}

func (a *testAgent) register(memory []byte) []byte {
	Check(a.t, a.Register(Registration{Kind: DRAM, Rows: rowsOf(memory), Backends: network}))
	return memory
}

func (a *testAgent) deregister(memory ...[]byte) { Must(a.Deregister(DRAM, rowsOf(memory...), 0)) }

func (a *testAgent) run(r *ferry.Request) error {
	if err := r.Start(Context(a.t), ferry.CopyOptions{}); err != nil {
		return err
	}
	return r.Wait()
}

// regions counts those that registrations have made.
func (a *testAgent) regions() int { return a.agent.Totals().Regions - 1 }
