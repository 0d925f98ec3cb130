package copybench

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench/team"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { cudatest.Main(m) }

func tcp(int, int) (ferry.Config, error) {
	return ferry.Config{Transports: []ferry.Transport{ferry.TCP()}}, nil
}

// inGoroutines is a back end whose other processes are goroutines of the
// test's.
func inGoroutines(t *testing.T, config Config) *Processes {
	var others sync.WaitGroup
	t.Cleanup(others.Wait)
	return &Processes{Paths: tcp, Join: func(ctx context.Context, c team.Config) (*team.Team, error) {
		c.Timeout = Patience
		return team.Lead(ctx, c, func(ticket string) error {
			for range c.Size - 1 {
				follow := func(ctx context.Context, _ team.Config) (*team.Team, error) { return team.Follow(ctx, c, ticket) }
				others.Go(func() { _ = withRunner(ctx, config, &Processes{Paths: tcp, Join: follow}, nil) }) // rank 0 hears of it
			}
			return nil
		})
	}}
}

// movesOnce is a request whose later transfers claim to succeed, and move
// nothing.
type movesOnce struct {
	prepared
	started bool
}

func (r *movesOnce) Start(ctx context.Context, options ferry.CopyOptions) error {
	if r.started {
		return nil
	}
	r.started = true
	return r.prepared.Start(ctx, options)
}

func smallSweep(op, layout string) Config {
	return Config{
		Op: op, Layout: layout, Memory: "register", InitiatorSegment: "DRAM", TargetSegment: "DRAM",
		StartBlock: 100, MaxBlock: 100, StartBatch: 4, MaxBatch: 4,
		Threads: 1, Depth: 1, Iterations: 1, TotalSize: 1 << 16, LargeDivisor: 1, Check: true,
		Scheme: "pairwise", Mode: "MG", InitiatorDevices: 1, TargetDevices: 1,
	}
}

func TestVerificationCatchesABrokenCopy(t *testing.T) {
	faults := map[string]func(honest preparer, dst, src ferry.List) (prepared, error){
		"misplaced block": func(honest preparer, dst, src ferry.List) (prepared, error) {
			return honest(dst.Pick([]int{0, 2, 1, 3}), src)
		},
		"skipped block": func(honest preparer, dst, src ferry.List) (prepared, error) {
			return honest(dst.Slice(0, 3), src.Slice(0, 3))
		},
		"skipped iteration": func(honest preparer, dst, src ferry.List) (prepared, error) {
			request, err := honest(dst, src)
			return &movesOnce{prepared: request}, err
		},
	}
	server := s3test.Fake(t, nil)
	processes := func(c Config) Backend { return inGoroutines(t, c) }
	files := func(Config) Backend { return &Files{Count: 3, Dir: t.TempDir(), Unaligned: true} }
	objects := func(Config) Backend { return &Objects{Bucket: server.Bucket, Config: server.Config()} }
	for _, c := range []struct {
		op, layout string
		backend    func(Config) Backend
	}{
		{"WRITE", "hot", processes},
		{"READ", "scatter", processes},
		{"WRITE", "scatter", files},
		{"READ", "hot", files},
		{"WRITE", "hot", objects},
		{"READ", "scatter", objects},
	} {
		for name, fault := range faults {
			config := smallSweep(c.op, c.layout)
			backend := c.backend(config)
			if err := runBroken(t, config, uncounted{backend}, fault); err == nil || !strings.Contains(err.Error(), "verification failed") {
				t.Errorf("%s %s, %T, %s: got %v", c.op, c.layout, backend, name, err)
			}
		}
	}
}

// uncounted leaves a fault to verification, as it is where targets cannot count.
type uncounted struct{ Backend }

func (uncounted) counts() bool { return false }

type preparer = func(dst, src ferry.List) (prepared, error)

// runBroken runs an honest row first, so that the destination is full of bytes that once were right.
func runBroken(t *testing.T, config Config, backend Backend, fault func(honest preparer, dst, src ferry.List) (prepared, error)) error {
	return withRunner(t.Context(), config, backend, func(ctx context.Context, s *runner, _ string) error {
		if _, err := s.measureRow(ctx, shape{100, 4}); err != nil {
			t.Errorf("the honest row: %v", err)
		}
		in := s.role.(*initiator)
		honest := in.prepare
		in.prepare = func(dst, src ferry.List) (prepared, error) { return fault(honest, dst, src) }
		return ErrOf(s.measureRow(ctx, shape{100, 4}))
	})
}

func TestVerificationCatchesBlocksForAnotherDevice(t *testing.T) {
	config := smallSweep("WRITE", "hot")
	config.InitiatorDevices, config.TargetDevices = 2, 2
	WantError(t, runBroken(t, config, inGoroutines(t, config), func(honest preparer, dst, src ferry.List) (prepared, error) {
		return honest(ferry.Concat(dst.Slice(4, 8), dst.Slice(0, 4)), src)
	}), nil, "rank 1: verification failed")
}

// An undercountingRequest reports one byte fewer than it has moved.
type undercountingRequest struct{ prepared }

func (r undercountingRequest) Stats() ferry.Stats {
	stats := r.prepared.Stats()
	stats.Bytes--
	return stats
}

func TestBytesMustAgreeWithTheTargetsCount(t *testing.T) {
	config := smallSweep("READ", "hot")
	WantError(t, runBroken(t, config, inGoroutines(t, config), func(honest preparer, dst, src ferry.List) (prepared, error) {
		request, err := honest(dst, src)
		return undercountingRequest{request}, err
	}), nil, "but the targets have counted")
}

func TestScatteredBlocksAreDistinctAndFarApart(t *testing.T) {
	for _, pool := range []int{1, 2, 1000, 4096, 5001} {
		blocks := plan{Shape: shape{Batch: pool}, PoolBlocks: pool, Seed: 3}.blocks(source, 0)
		adjacent := 0
		for i := 1; i < pool; i++ {
			if gap := blocks[i] - blocks[i-1]; gap*gap == 1 {
				adjacent++
			}
		}
		slices.Sort(blocks)
		if len(slices.Compact(blocks)) != pool || blocks[0] != 0 || blocks[pool-1] != pool-1 || adjacent > 20 {
			t.Errorf("a pool of %d is not shuffled: %d neighbours stayed together", pool, adjacent)
		}
	}
}
