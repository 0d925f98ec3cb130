package copybench

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A fakeRequest takes a set time on the fake clock, however many others are in flight.
type fakeRequest struct {
	bytes      int64
	takes      func() time.Duration
	post       time.Duration // of that, in Start
	err        error
	began, due time.Time
	active     bool
}

func (r *fakeRequest) Start(ctx context.Context, _ ferry.CopyOptions) error {
	if r.active {
		return ferry.ErrActive
	}
	r.active, r.began, r.due = true, time.Now(), time.Now().Add(r.takes())
	time.Sleep(r.post)
	return ctx.Err()
}

func (r *fakeRequest) Wait() error {
	time.Sleep(time.Until(r.due))
	r.active = false
	return r.err
}

func (r *fakeRequest) Stats() ferry.Stats {
	return ferry.Stats{Path: "fake", Bytes: r.bytes, Duration: min(time.Since(r.began), r.due.Sub(r.began))}
}

func fakeLoad(threads, depth, count int, model fakeRequest) *load {
	l := &load{threads: threads, depth: depth, count: count, splitEvery: 1}
	for range min(threads*depth, count) {
		r := model
		l.requests = append(l.requests, &r)
	}
	return l
}

// replyOf runs a load on the fake clock, and passes its totals as one process
// does to another.
func replyOf(t *testing.T, l *load) (a reply) {
	synctest.Test(t, func(t *testing.T) {
		l.allocate()
		Check(t, l.run(t.Context()))
	})
	Check(t, json.Unmarshal(Must(json.Marshal(reply{Totals: l.result()})), &a))
	return a
}

func rowOf(threads, batches int, rounds ...outcome) Row {
	sum := newSummary(len(rounds[0].initiators))
	for _, o := range rounds {
		sum.add(o)
	}
	return sum.row(&Config{Threads: int64(threads)}, shape{Block: 65536, Batch: 8}, profile{}, batches)
}

func measureFake(t *testing.T, l *load) Row {
	return rowOf(l.threads, 1, combine([]reply{replyOf(t, l)}, nil, time.Hour))
}

func wantNear(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > want/1000 { // the histogram keeps three digits
		t.Errorf("%s is %v, and should be %v", what, got, want)
	}
}

func oneMillisecond() time.Duration { return time.Millisecond }

// Four threads, one request in flight each, 1,024 requests of 8 blocks of 65,536 bytes, 1 ms each.
func TestTheWorkedExample(t *testing.T) {
	row := measureFake(t, fakeLoad(4, 1, 1024, fakeRequest{bytes: 8 * 65536, takes: oneMillisecond}))
	if row.Requests != 1024 || row.Bytes != 1024*8*65536 || row.Seconds != 0.256 || row.Path != "fake" {
		t.Errorf("got %+v", row)
	}
	wantNear(t, "throughput", row.GBps, 2.097)
	wantNear(t, "mean latency", row.LatencyMeanUs, 1000)
	wantNear(t, "median latency", row.LatencyP50Us, 1000)
	// Dividing the wall time by every thread's blocks would give 31.25.
	wantNear(t, "latency for each block", row.BlockLatencyUs, 125)
}

func TestThreadsAndDepthChangeThroughputButNotLatency(t *testing.T) {
	for _, c := range []struct{ threads, depth, count, milliseconds int }{{1, 1, 10, 10}, {1, 4, 12, 3}, {3, 2, 60, 10}, {4, 1, 10, 3}, {8, 8, 3, 1}} {
		row := measureFake(t, fakeLoad(c.threads, c.depth, c.count, fakeRequest{bytes: 1000, takes: oneMillisecond}))
		wantNear(t, "requests", float64(row.Requests), float64(c.count))
		wantNear(t, "throughput", row.GBps, float64(c.count*1000)/float64(c.milliseconds)/1e6)
		wantNear(t, "mean latency", row.LatencyMeanUs, 1000)
	}
}

func TestPercentilesComeFromSingleRequests(t *testing.T) {
	started := 0
	row := measureFake(t, fakeLoad(1, 1, 100, fakeRequest{takes: func() time.Duration {
		started++
		if started == 50 {
			return 101 * time.Millisecond
		}
		return time.Millisecond
	}}))
	wantNear(t, "mean latency", row.LatencyMeanUs, 2000)
	wantNear(t, "median latency", row.LatencyP50Us, 1000)
	wantNear(t, "99th percentile", row.LatencyP99Us, 101_000)
}

func TestAFailedRequestEndsTheRoundWithItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := fakeLoad(3, 1, 1000, fakeRequest{takes: oneMillisecond})
		l.requests[1].(*fakeRequest).err = ferry.ErrRevoked
		l.allocate()
		if err := l.run(t.Context()); !errors.Is(err, ferry.ErrRevoked) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestPrepPostAndTxAreApart(t *testing.T) {
	l := fakeLoad(1, 1, 100, fakeRequest{takes: oneMillisecond, post: 250 * time.Microsecond})
	l.splitEvery, l.remake = sparseSplit, func(i int) (request, time.Duration, error) {
		time.Sleep(time.Millisecond / 2)
		return l.requests[i], time.Millisecond / 2, nil
	}
	row := measureFake(t, l)
	if row.PrepMeanUs != 500 || row.PostMeanUs != 250 || row.TxMeanUs != 750 || row.LatencyMeanUs != 1000 || row.Seconds != 0.15 {
		t.Errorf("got %+v", row)
	}
}

func TestDevicesAreCountedOnce(t *testing.T) {
	// One process whose requests each have a batch for 4 devices.
	row := rowOf(1, 4, combine([]reply{replyOf(t, fakeLoad(1, 1, 10, fakeRequest{bytes: 4 * 8 * 65536, takes: oneMillisecond}))}, nil, 0))
	wantNear(t, "throughput", row.GBps, 2.097)
	wantNear(t, "latency for each block", row.BlockLatencyUs, 31.25)

	// Two that have moved 10 MB each, in 10 and 20 ms, but one after the other.
	fast := replyOf(t, fakeLoad(1, 2, 20, fakeRequest{bytes: 500_000, takes: oneMillisecond}))
	slow := replyOf(t, fakeLoad(1, 1, 20, fakeRequest{bytes: 500_000, takes: oneMillisecond}))
	fast.Totals.CPU, slow.Totals.CPU = 10*time.Millisecond, 20*time.Millisecond
	halfBusy := reply{CPU: 20 * time.Millisecond, Span: 40 * time.Millisecond}
	row = rowOf(1, 1, combine([]reply{fast, slow}, []reply{halfBusy}, 30*time.Millisecond))
	wantNear(t, "throughput", row.GBps, 20.0/30)
	wantNear(t, "rank 0's throughput", row.InitiatorGBps[0], 1)
	wantNear(t, "nixlbench's aggregate", aggregate(row), 1.5)
	wantNear(t, "CPU seconds a GB", row.CPUSecondsPerGB, 0.045/0.02)
}

func TestNoiseIsTheSpreadOfTheRounds(t *testing.T) {
	var rounds []outcome
	for _, bytes := range []int64{1e6, 2e6, 3e6} {
		rounds = append(rounds, combine([]reply{replyOf(t, fakeLoad(1, 1, 2, fakeRequest{bytes: bytes, takes: oneMillisecond}))}, nil, 0))
	}
	if row := rowOf(1, 1, rounds...); row.Rounds != 3 || row.GBps != 2 || row.GBpsStddev != 1 {
		t.Errorf("got %+v", row)
	}
}

// An instantRequest does nothing, so that all the time is the benchmark's own.
type instantRequest struct{ starts int64 }

func (r *instantRequest) Start(context.Context, ferry.CopyOptions) error { r.starts++; return nil }
func (*instantRequest) Wait() error                                      { return nil }

func (r *instantRequest) Stats() ferry.Stats {
	return ferry.Stats{Path: "fake", Bytes: 8, Duration: time.Duration(500 + r.starts&1023)}
}

func instantLoad(count, splitEvery int) *load {
	l := &load{requests: []request{new(instantRequest)}, count: count, threads: 1, depth: 1, splitEvery: splitEvery}
	l.allocate()
	return l
}

func TestMemoryDoesNotGrowWithTheCount(t *testing.T) {
	const count = 100_000
	l := instantLoad(count, 1)
	if bytes := AllocatedBy(func() { Check(t, l.run(t.Context())) }); bytes >= count || l.result().Requests != count {
		t.Errorf("%d requests have allocated %d bytes", count, bytes)
	}
}

// BenchmarkOverhead is the timed loop's cost for each request, which must stay under 50 ns.
func BenchmarkOverhead(b *testing.B) {
	for name, splitEvery := range map[string]int{"fast requests": sparseSplit, "slow requests": 1} {
		b.Run(name, func(b *testing.B) {
			l := instantLoad(b.N, splitEvery)
			b.ReportAllocs()
			b.ResetTimer()
			Check(b, l.run(b.Context()))
			b.ReportMetric(float64(l.cpu)/float64(b.N), "cpu-ns/op") // which a busy machine inflates less
		})
	}
}
