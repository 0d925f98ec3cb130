package addr

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A preparedRead is a request for a whole registration, by its owner or by a peer.
type preparedRead struct {
	*ferry.Request
	row     Row
	by      *testAgent
	needs   Backends
	revoked bool // at some time no registration has covered it
}

func TestAReadWorksForExactlyAsLongAsARegistrationCoversIt(t *testing.T) {
	owner, peer := startPair(t)
	pool := owner.alloc(Noise(1, 8))
	into := map[*testAgent][]byte{owner: owner.register(owner.alloc(pool)), peer: peer.register(peer.alloc(pool))}
	parts := rowsOf(pool, pool[:4], pool[4:], pool[:2], pool[1:2], pool[2:6], pool[6:])
	type registration struct {
		Row
		Backends
	}
	rapid.Check(t, func(t *rapid.T) {
		counts := make(map[registration]int)
		var reads []*preparedRead
		draw := func(t *rapid.T) registration {
			return registration{rapid.SampledFrom(parts).Draw(t, "row"), rapid.SampledFrom([]Backends{network, storage}).Draw(t, "back end")}
		}
		deregister := func(r registration) {
			Must(owner.Deregister(DRAM, []Row{r.Row}, r.Backends))
			counts[r]--
			if counts[r] == 0 {
				delete(counts, r)
			}
		}
		defer func() {
			for r, n := range counts {
				for range n {
					deregister(r)
				}
			}
			if owner.regions() != 1 || owner.queue.Len() != 0 {
				t.Errorf("%d regions are left", owner.regions()-1)
			}
		}()
		t.Repeat(map[string]func(*rapid.T){
			"register": func(t *rapid.T) {
				r := draw(t)
				counts[r]++
				if err := owner.Register(Registration{Kind: DRAM, Rows: []Row{r.Row}, Backends: r.Backends}); err != nil {
					t.Fatal(err)
				}
				by, needs := owner, network|storage
				peer.remote.Load(owner.Snapshot())
				if r.Backends == network && rapid.Bool().Draw(t, "by the peer") {
					by, needs = peer, network
				}
				dst := Must(by.List(DRAM, rowsOf(into[by][:r.Len])))
				reads = append(reads[max(0, len(reads)-4):], &preparedRead{Must(by.public.Prepare(dst, Must(by.ownersTable().List(DRAM, []Row{r.Row})))), r.Row, by, needs, false})
			},
			"deregister": func(t *rapid.T) {
				if r := draw(t); counts[r] > 0 {
					deregister(r)
				} else if ErrOf(owner.Deregister(DRAM, []Row{r.Row}, r.Backends)) == nil {
					t.Fatal("it was not registered")
				}
			},
			"": func(t *rapid.T) {
				for _, read := range reads {
					read.revoked = read.revoked || !slices.ContainsFunc(slices.Collect(maps.Keys(counts)), func(r registration) bool {
						return r.Backends&read.needs != 0 && covers(r.Row, read.row)
					})
					if err := read.by.run(read.Request); (err != nil) != read.revoked {
						t.Fatalf("a read of %v that needs %#x, beside %v: %v", read.row, read.needs, counts, err)
					}
				}
			},
		})
	})
}

func TestPartialSnapshotsOfAPoolAndAPartServeWhicheverIsLeft(t *testing.T) {
	for _, order := range [][2]int{{0, 1}, {1, 0}} {
		for gone := range 2 {
			owner, reader := startPair(t)
			pool := owner.alloc(Noise(1, 300))
			both := [][]byte{pool, pool[100:200]}
			for _, i := range order {
				reader.remote.Load(Must(owner.PartialSnapshot(DRAM, rowsOf(owner.register(both[i])))))
			}
			r, got := reader.prepareRead(rowsOf(pool[120:150]))
			owner.deregister(both[gone])
			Check(t, reader.run(r))
			WantBytes(t, got, pool[120:150])
		}
	}
}

func TestAPartOfAPoolThatNoPeerKnowsIsRevokedAndHidesNothing(t *testing.T) {
	owner, reader := startPair(t)
	pool := owner.register(owner.alloc(Noise(1, 300)))
	for _, inner := range [][]byte{pool[50:100], pool[:200], pool[60:80], pool[:250]} {
		reader.remote.Load(Must(owner.PartialSnapshot(DRAM, rowsOf(owner.register(inner)))))
		r, _ := reader.prepareRead(rowsOf(pool[60:70]))
		Check(t, reader.run(r))
		owner.deregister(inner)
		WantError(t, reader.run(r), errs.ErrRevoked)
	}
}

func TestNoPeerWritesThroughANestedEntryOnceAllIsDeregistered(t *testing.T) {
	owner, writer := startPair(t)
	pool, ones := owner.alloc(make([]byte, 3<<16)), writer.register(writer.alloc(Filled(1, 1<<16)))
	nested := [][]byte{pool, pool[1<<16:], pool[1<<16 : 2<<16]}
	for range 50 {
		Check(t, owner.Register(Registration{Kind: DRAM, Rows: rowsOf(nested...), Backends: network | storage}))
		writer.remote.Load(owner.Snapshot())
		write := Must(writer.public.Prepare(Must(writer.ownersTable().List(DRAM, rowsOf(nested[2]))), Must(writer.List(DRAM, rowsOf(ones)))))
		Check(t, writer.run(write))
		refused := Begin(func() (err error) {
			for ctx := Context(t); err == nil && ctx.Err() == nil; {
				err = writer.run(write)
			}
			return err
		})
		var callers sync.WaitGroup
		for _, memory := range nested {
			for _, backend := range []Backends{network, storage} {
				callers.Go(func() { Must(owner.Deregister(DRAM, rowsOf(memory), backend)) })
			}
		}
		callers.Wait()
		clear(pool)
		WantError(t, Await(t, refused, "the writes"), errs.ErrRevoked)
		WantBytes(t, pool, make([]byte, len(pool)))
	}
}

func TestANestedEntryHasThePoolsConditionOnlyWhileItIsRetainedUnderIt(t *testing.T) {
	a := start(t, "agent")
	memory := a.alloc(Noise(1, 300))
	pool, inner := memory[:200], memory[:100]
	var ofPool, ofInner atomic.Uint64
	conditions := [][]region.Condition{{{Word: &ofPool}}, {{Word: &ofInner}}}
	Check(t, a.Register(Registration{Kind: DRAM, Rows: rowsOf(pool, inner), Conditions: conditions, Backends: network}))
	r, _ := a.prepareRead(rowsOf(inner))
	a.deregister(inner)
	ofInner.Store(1) // as if it had been freed
	Check(t, a.run(r))

	ofPool.Store(1)
	WantError(t, a.run(r), errs.ErrRevoked)
	Check(t, a.Register(Registration{Kind: DRAM, Rows: rowsOf(inner), Backends: storage}))
	Check(t, a.run(r))
	a.deregister(inner)
	a.register(memory)
	a.deregister(pool)
	Check(t, a.run(r))
}

func TestMemoryIsSharedByItsFirstSnapshotUnlessItHasConditions(t *testing.T) {
	a := start(t, "agent")
	var word atomic.Uint64
	conditions := [][]region.Condition{nil, {{Word: &word}}}
	rows := rowsOf(a.alloc(make([]byte, 8)), a.alloc(make([]byte, 8)))
	Check(t, a.Register(Registration{Kind: DRAM, Rows: rows, Conditions: conditions, Backends: network}))
	if shares := a.agent.Totals().Shares; shares != 1 {
		t.Errorf("there are %d shares", shares)
	}
	word.Store(1)
	if shared := a.Snapshot().Shared; len(shared) != 2 || a.agent.Totals().Shares != 2 {
		t.Errorf("the snapshot has %v", shared)
	}
}

func TestAPoolWithConditionsThatNoPeerKnowsKeepsNoPartShared(t *testing.T) {
	owner, reader := startPair(t)
	pool, conditions := owner.alloc(Noise(1, 300)), [][]region.Condition{{{Word: new(atomic.Uint64)}}}
	Check(t, owner.Register(Registration{Kind: DRAM, Rows: rowsOf(pool), Conditions: conditions, Backends: network}))
	reader.remote.Load(Must(owner.PartialSnapshot(DRAM, rowsOf(owner.register(pool[:100])))))
	r, _ := reader.prepareRead(rowsOf(pool[:100]))
	owner.deregister(pool[:100])
	WantError(t, reader.run(r), errs.ErrRevoked)
}

func TestRetainedEntriesAreBounded(t *testing.T) {
	a := start(t, "agent")
	pool := a.register(a.alloc(make([]byte, maxRetained+10)))
	parts := slices.Collect(slices.Chunk(pool, 1))
	for _, listed := range []bool{false, true, true} {
		Check(t, a.Register(Registration{Kind: DRAM, Rows: rowsOf(parts...), Backends: storage}))
		want := 1
		if listed {
			Must(a.List(DRAM, rowsOf(parts...)))
			want += maxRetained
		}
		a.deregister(parts...)
		if a.regions() != want {
			t.Errorf("%d regions are open, not %d", a.regions(), want)
		}
	}
	a.deregister(pool)
	if a.regions() != 0 {
		t.Errorf("%d regions are left", a.regions())
	}
}

// BenchmarkNestedRegistrations registers prefixes of a pool one at a time, and takes a snapshot of each.
func BenchmarkNestedRegistrations(b *testing.B) {
	a := start(b, "owner")
	pool := make([]byte, 1<<16)
	Check(b, a.Register(Registration{Kind: DRAM, Rows: rowsOf(pool), Backends: network}))
	for size := 0; b.Loop(); size++ {
		inner := rowsOf(pool[:1+size%(len(pool)-1)])
		Check(b, a.Register(Registration{Kind: DRAM, Rows: inner, Backends: network}))
		a.Snapshot()
		Must(a.Deregister(DRAM, inner, 0))
	}
}

func TestARegistrationThatFailsPartWayLeavesNothing(t *testing.T) {
	a := start(t, "agent")
	good := rowsOf(a.alloc(make([]byte, 100)))
	for _, bad := range []Row{{0, 100, 0}, {1 << 46, 100, 0}, {1 << 62, 1 << 62, 0}} {
		WantError(t, a.Register(Registration{Kind: DRAM, Rows: append(good, bad), Backends: network}), errs.ErrRange, "descriptor 1")
	}
	WantError(t, ErrOf(a.List(DRAM, good)), errs.ErrNotFound)
	if regions := a.regions(); regions != 0 {
		t.Errorf("%d regions are left", regions)
	}
}
