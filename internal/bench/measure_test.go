package bench

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferry-xfer/ferry"
)

// A fakeRequest takes a set time on the fake clock, however many others are in flight.
type fakeRequest struct {
	bytes int64
	takes func() time.Duration
	err   error
	due   time.Time
}

func (r *fakeRequest) Start(ctx context.Context, _ ferry.CopyOptions) error {
	if !r.due.IsZero() {
		return ferry.ErrActive
	}
	r.due = time.Now().Add(r.takes())
	return ctx.Err()
}

func (r *fakeRequest) Wait() error {
	time.Sleep(time.Until(r.due))
	r.due = time.Time{}
	return r.err
}

func (r *fakeRequest) Stats() ferry.Stats { return ferry.Stats{Path: "fake", Bytes: r.bytes} }

func fakeLoad(threads, depth, count int, model fakeRequest) load {
	l := load{threads: threads, depth: depth, count: count, leadIn: func() error { time.Sleep(time.Hour); return nil }}
	for range min(threads*depth, count) {
		r := model
		l.requests = append(l.requests, &r)
	}
	return l
}

func measureFake(t *testing.T, l load) (row Row) {
	synctest.Test(t, func(t *testing.T) {
		result, err := l.run(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		row = newRow(&Config{}, shape{Block: 65536, Batch: 8}, result)
	})
	return row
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
	wantNear(t, "latency for each block", row.LatencyMeanUs/float64(row.BatchSize), 125)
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
		if started++; started%50 == 0 {
			return 101 * time.Millisecond
		}
		return time.Millisecond
	}}))
	wantNear(t, "mean latency", row.LatencyMeanUs, 3000)
	wantNear(t, "median latency", row.LatencyP50Us, 1000)
	wantNear(t, "99th percentile", row.LatencyP99Us, 101_000)
}

func TestAFailedRequestEndsTheRoundWithItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := fakeLoad(3, 1, 1000, fakeRequest{takes: oneMillisecond})
		l.requests[1].(*fakeRequest).err = ferry.ErrRevoked
		if _, err := l.run(t.Context()); !errors.Is(err, ferry.ErrRevoked) {
			t.Fatalf("got %v", err)
		}
	})
}
