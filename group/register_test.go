package group

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	medium = 128 << 10 // one chunk
	mega   = 1 << 20
	rings  = 2 * (mega + 4096) // what a NIC has registered for each other rank
)

// joinSoft returns two ranks, of which the first has had its settings adjusted.
func joinSoft(t *testing.T, options softnic.Options, adjust func(*Config)) []*Group {
	s, _ := overSoft(options)
	configs := s.configs(t, 2)
	adjust(&configs[0])
	return joinAll(t, configs)
}

func wantStats(t *testing.T, g *Group, want PinStats) {
	t.Helper()
	if got := g.PinStats(); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestTheCacheEvictsWhatWasUsedLongestAgoAndNothingInUse(t *testing.T) {
	for _, bounds := range []reg.Bounds{{Entries: 2, Bytes: 1 << 40}, {Entries: 100, Bytes: 2*medium + 1}} {
		ranks, agent := joinSoft(t, softnic.Options{}, func(c *Config) { c.cacheBounds = bounds }), newAgent(t)
		var buffers []Buffer
		for seed := range byte(3) {
			buffers = append(buffers, Slice(noisyRegion(agent, seed, medium).Bytes()))
		}
		use := func(indices ...byte) {
			for _, i := range indices {
				pass(t, ranks, buffers[i], Noise(i, medium))
			}
		}
		use(0, 1, 0, 2, 0)
		wantStats(t, ranks[0], PinStats{Misses: 3, Hits: 2, Evictions: 1, InPlace: 5 * medium})

		waiting := Must(ranks[0].StartSend(Context(t), 1, 1, buffers[0]))
		Must(ranks[0].StartSend(Context(t), 1, 1, buffers[2]))
		use(1)
		wantStats(t, ranks[0], PinStats{Misses: 3, Hits: 4, Evictions: 1, InPlace: 5 * medium, Staged: medium})
		Check(t, waiting.Close())
		use(1, 2)
		wantStats(t, ranks[0], PinStats{Misses: 4, Hits: 5, Evictions: 2, InPlace: 7 * medium, Staged: medium})
	}
}

func TestWhatIsCopiedWhateverThePolicy(t *testing.T) {
	ranks := joinSoft(t, softnic.Options{}, func(c *Config) {
		c.Unregistered, c.cacheBounds = RefuseUnregistered, reg.Bounds{Entries: 10, Bytes: medium}
	})
	agent := newAgent(t)
	pass(t, ranks, Slice(noisyRegion(agent, 1, medium+1).Bytes()[:medium]), Noise(1, medium+1)[:medium])
	pass(t, ranks, List(noisyRegion(agent, 2, medium).Blocks(100)), Noise(2, medium))
	wantStats(t, ranks[0], PinStats{Staged: 2 * medium})
}

func TestAnUnregisteredSliceIsRegisteredForOneCallIfThatPays(t *testing.T) {
	ranks := joinSoft(t, softnic.Options{MaxRegistered: rings + mega}, func(*Config) {})
	pass(t, ranks, Slice(Noise(1, medium)), Noise(1, medium))
	wantStats(t, ranks[0], PinStats{Staged: medium})
	for seed := range byte(3) { // there is room for only one at a time
		pass(t, ranks, Slice(Noise(seed, mega)), Noise(seed, mega))
	}
	run(t, ranks, func(ctx context.Context, g *Group) error {
		b := make([]byte, mega)
		return errors.Join(Allreduce(ctx, g, b, b, Sum), Broadcast(ctx, g, make([]byte, mega), 0))
	})
	wantStats(t, ranks[0], PinStats{Implicit: 5, InPlace: 5 * mega, Staged: medium})
}

type logBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (l *logBuffer) Write(endpoint []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Buffer.Write(endpoint)
}

func (l *logBuffer) want(t *testing.T, count int, phrase string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if got := strings.Count(l.String(), phrase); got != count {
		t.Errorf("%q was logged %d times, not %d", phrase, got, count)
	}
}

func TestAnUnregisteredSliceIsLoggedOnce(t *testing.T) {
	var log logBuffer
	ranks := joinSoft(t, softnic.Options{}, func(c *Config) {
		c.Unregistered, c.Agent.Logger = LogUnregistered, slog.New(slog.NewTextHandler(&log, nil))
	})
	memory := Noise(1, medium)
	for range 3 {
		pass(t, ranks, Slice(memory), memory)
		pass(t, ranks, Slice(memory[:small]), memory[:small])
		pass(t, ranks, Slice(noisyRegion(newAgent(t), 1, medium).Bytes()), memory)
	}
	log.want(t, 1, "is unregistered")
	log.want(t, 1, fmt.Sprintf("address=%#x length=%d access=read\n", hostmem.Address(memory), medium))

	for off := range 2000 {
		Check(t, Must(ranks[0].StartRecv(Context(t), 1, 0, Slice(memory[off:]))).Close())
	}
	log.want(t, 1023, "access=write")
	log.want(t, 1, "no more unregistered buffers")
}

func TestAnUnregisteredSliceIsRefusedBeforeAnythingIsSent(t *testing.T) {
	ranks, ctx := joinSoft(t, softnic.Options{}, func(c *Config) { c.Unregistered = RefuseUnregistered }), Context(t)
	g, memory, agent := ranks[0], Noise(1, 2*medium), newAgent(t)
	Must(agent.Register(memory[:medium]))
	Must(agent.Register(memory[100:][:medium]))
	astride := Slice(memory[50:][:medium])
	WantError(t, g.Send(ctx, 1, 0, astride), ferry.ErrDenied, fmt.Sprintf("%d bytes at %#x, to read", medium, hostmem.Address(memory[50:])))
	WantError(t, ErrOf(g.StartRecv(ctx, AnySource, 0, astride)), ferry.ErrDenied, "to write")
	wantAll(t, outcomes(t, ranks, func(ctx context.Context, g *Group) error {
		return Broadcast(ctx, g, make([]byte, medium), 1)
	}), ferry.ErrDenied, "rank 0", "lie in no region")
	wantAll(t, outcomes(t, ranks, func(ctx context.Context, g *Group) error {
		return ErrOf(g.Expose(ctx, astride))
	}), ferry.ErrDenied, "rank 0", "lie in no region")
	WantError(t, ErrOf(ranks[1].Probe(Cancelled(), 0, AnyTag)), context.Canceled)
	wantStats(t, g, PinStats{})

	run(t, ranks, func(ctx context.Context, g *Group) error {
		if w := Must(g.Expose(ctx, Slice(memory[:medium]))); g.Rank() == 0 {
			WantError(t, w.Put(1, 0, astride), ferry.ErrDenied, "lie in no region")
		}
		return Reduce(ctx, g, make([]byte, medium), memory[100:][:medium], Sum, 1) // rank 0's dst is ignored
	})
	wantStats(t, g, PinStats{Misses: 1, InPlace: medium})
}

func TestWithoutNICsNothingIsRefused(t *testing.T) {
	configs := overTCP.configs(t, 2)
	configs[0].Unregistered = RefuseUnregistered
	ranks := joinAll(t, configs)
	pass(t, ranks, Slice(Noise(1, large)), Noise(1, large))
	wantStats(t, ranks[0], PinStats{})
}

func TestAnUnknownPolicyFailsTheJoinOfAll(t *testing.T) {
	configs := overTCP.configs(t, 2)
	configs[1].Unregistered = 3
	wantAll(t, atOnce(2, func(rank int) error { return ErrOf(Join(Context(t), configs[rank])) }), nil, "rank 1", "no policy")
}

func TestAtTheLockedMemoryLimit(t *testing.T) {
	ranks, agent, ctx := joinSoft(t, softnic.Options{MaxRegistered: rings + mega}, func(*Config) {}), newAgent(t), Context(t)
	g, first, second := ranks[0], noisyRegion(agent, 1, 5*medium), noisyRegion(agent, 2, 5*medium)
	pass(t, ranks, List(first.All()), first.Bytes())
	pass(t, ranks, List(second.All()), second.Bytes())
	wantStats(t, g, PinStats{Misses: 2, Evictions: 1, InPlace: 10 * medium})

	WantError(t, g.Send(ctx, 1, 0, List(ferry.Concat(first.All(), second.All()))), ferry.ErrLimit, "locked-memory limit")
	wantStats(t, g, PinStats{Misses: 3, Evictions: 3, InPlace: 10 * medium})
	WantError(t, g.Send(ctx, 1, 0, Slice(make([]byte, mega+1))), ferry.ErrLimit, "locked-memory limit")

	wantAll(t, outcomes(t, ranks, func(ctx context.Context, g *Group) error {
		return Gather(ctx, g, make([]byte, mega+small+1), make([]byte, []int{mega + 1, small}[g.Rank()]), []int{mega + 1, small}, 1)
	}), ferry.ErrLimit, "rank 0", "locked-memory limit")
	pass(t, ranks, Slice(Noise(3, mega)), Noise(3, mega))

	failures := outcomes(t, ranks, func(ctx context.Context, g *Group) error {
		w := Must(g.Expose(ctx, Slice(make([]byte, large))))
		if g.Rank() == 0 {
			Check(t, w.Put(1, 0, Slice(make([]byte, large))))
		}
		return w.Fence(ctx)
	})
	WantError(t, failures[0], ferry.ErrLimit, "locked-memory limit")
	WantError(t, failures[1], ferry.ErrRevoked, "rank 0", "locked-memory limit")
}
