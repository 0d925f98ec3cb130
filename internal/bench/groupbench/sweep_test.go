package groupbench

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/bench"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestEveryOperationPassesItsCheck(t *testing.T) {
	for _, size := range []int{1, 2, 3} {
		all := join(t, size)
		for _, o := range Operations {
			if o == PingPong && size != 2 {
				continue
			}
			c := oneRow(o, size, 100)
			if size == 2 {
				c.MaxSize, c.StepFactor = 1<<20, 1500 // a second row, whose parts are longer than the pattern's period
			}
			all.sweep(t, c, io.Discard)
			c.InPlace = true
			if o.WorksInPlace() {
				all.sweep(t, c, io.Discard)
			}
		}
	}
}

func TestEveryTypeAndOpIsExact(t *testing.T) {
	all := join(t, contributors+1)
	for _, name := range TypeNames() {
		for op := range opsNamed {
			c := oneRow(Allreduce, len(all), 512)
			c.Type, c.Op, c.Iterations = name, op, 1
			all.sweep(t, c, io.Discard)
		}
	}
}

// A fault spoils dst after a call. It is told the call's number, from 1, and what dst held before.
type fault func(number int, before, dst []byte)

type faultyWorkload struct {
	*buffers[uint8]
	spoil fault
}

func (w faultyWorkload) prepare(count int) (call, error) {
	once, err := w.buffers.prepare(count)
	var number int
	return func(ctx context.Context) error {
		number++
		before := slices.Clone(w.dst)
		err := once(ctx)
		w.spoil(number, before, w.dst)
		return err
	}, err
}

func TestAWrongResultStopsEveryRank(t *testing.T) {
	faults := map[string]fault{
		"nothing arrives":    func(_ int, before, dst []byte) { copy(dst, before) },
		"the end is wrong":   func(_ int, _, dst []byte) { dst[len(dst)-1]++ },
		"halves are swapped": func(_ int, _, dst []byte) { copy(dst, slices.Concat(dst[len(dst)/2:], dst[:len(dst)/2])) },
		"it works only once": func(number int, before, dst []byte) {
			if number > 1 {
				copy(dst, before)
			}
		},
	}
	all := join(t, 2)
	for _, o := range Operations {
		if !o.Sized() {
			continue
		}
		for name, spoil := range faults {
			t.Run(o.Name+"/"+name, func(t *testing.T) {
				c := oneRow(o, 2, 100)
				if o == Broadcast {
					c = oneRow(o, 2, period+100)
					c.Root = 0
				}
				c.Type, c.InPlace = "uint8", o == Allgather
				var out bytes.Buffer
				for _, err := range all.each(t, func(ctx context.Context, rank int) error {
					s := newSweep(&c, all[rank])
					if rank == 1 {
						s.work = faultyWorkload{s.work.(*buffers[uint8]), spoil}
					}
					return s.run(ctx, jsonTo(&out))
				}) {
					WantError(t, err, nil, o.Name, "rank 1: wrong result: element", "should be")
				}
				WantBytes(t, out.Bytes(), nil)
			})
		}
	}
}

func TestRanksAgreeOnTheAutomaticCount(t *testing.T) {
	c := oneRow(PingPong, 2, 1<<20)
	c.Iterations, c.Warmup = bench.Auto, bench.Auto
	if row := measured(t, join(t, 2), c); row.Iterations < leastIterations {
		t.Fatalf("got %+v", row)
	}
}

func TestRanksWithDifferentFlagsStop(t *testing.T) {
	all := join(t, 2)
	for _, err := range all.each(t, func(ctx context.Context, rank int) error {
		c := oneRow(PingPong, 2, 8)
		c.Iterations += int64(rank)
		return Run(ctx, all[rank], c, jsonTo(io.Discard))
	}) {
		WantError(t, err, nil, "rank 1", "differ from rank 0's")
	}
}

func TestARowNamesEveryPathAndTheFallback(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("shared memory needs Linux")
	}
	row := measured(t, join(t, 3, ferry.TCP()), oneRow(Barrier, 3, 0))
	if row.Path != "shm+tcp" || row.Hosts != 1 || !strings.Contains(row.Fallback, "to rank 2: shm") {
		t.Fatalf("got %+v", row)
	}
}

func measured(t *testing.T, all ranks, c Config) (row Row) {
	var out bytes.Buffer
	all.sweep(t, c, &out)
	Check(t, json.Unmarshal(out.Bytes(), &row))
	return row
}

func TestTimedCallsDoNotAllocate(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector allocates")
	}
	const calls = 500
	all := join(t, 2)
	for _, o := range Operations {
		c, timers := oneRow(o, 2, 64), make([]timer, 2)
		for rank, g := range all {
			timers[rank] = timer{group: g, call: Must(newSweep(&c, g).work.prepare(c.counts()[0])), apart: o.Rooted()}
		}
		run := func() {
			for _, err := range all.each(t, func(ctx context.Context, rank int) error { return ErrOf(timers[rank].run(ctx, calls)) }) {
				Check(t, err)
			}
		}
		// The first run may set up rings, and each pays for its goroutines.
		if allocated := min(AllocatedBy(run), AllocatedBy(run)); allocated >= 2*calls*8 {
			t.Errorf("%d calls of %s allocate %d bytes", calls, o.Name, allocated)
		}
	}
}
