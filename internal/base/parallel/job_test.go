package parallel

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func useProcessors(t *testing.T, n int) {
	Eventually(t, "earlier helpers to leave", func() bool { return workers.Load() == 0 })
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func TestEveryPartIsDoneOnceInEveryRun(t *testing.T) {
	useProcessors(t, 4)
	const start, parts = 3, 64
	var done [parts + 1]int64
	job := NewJob(func(off, n int64) error {
		done[(off-start)/JobPart] += n
		runtime.Gosched()
		return nil
	})
	for run := int64(1); run <= 200; run++ {
		Check(t, job.Run(start, start+parts*JobPart+1))
		for i, got := range done {
			if want := min(JobPart, int64(parts-i)*JobPart+1) * run; got != want {
				t.Fatalf("part %d has had %d bytes after %d runs", i, got, run)
			}
		}
	}
}

func TestAFailedRunWaitsForItsHelperAndBeginsNothingMore(t *testing.T) {
	useProcessors(t, 2)
	failure, helping, goOn := errors.New("failure"), make(chan struct{}), make(chan struct{})
	var calls atomic.Int32
	helps := sync.OnceFunc(func() { close(helping) })
	job := NewJob(func(off, _ int64) error {
		calls.Add(1)
		if off == 0 { // the caller's part
			<-helping
			return failure
		}
		helps()
		<-goOn
		return nil
	})
	ran := Begin(func() error { return job.Run(0, 100*JobPart) })
	Eventually(t, "the failure", func() bool {
		job.mu.Lock()
		defer job.mu.Unlock()
		return job.err != nil
	})
	WantPending(t, ran, "the run")
	close(goOn)
	WantError(t, Await(t, ran, "the run"), failure)
	if calls.Load() != 2 {
		t.Fatalf("%d parts were begun", calls.Load())
	}
}

func TestNoHelperIsCalledWithoutAProcessorForIt(t *testing.T) {
	useProcessors(t, 1)
	var job *Job
	job = NewJob(func(int64, int64) error {
		if job.called.Load() != 0 {
			return errors.New("a helper has been called")
		}
		return nil
	})
	Check(t, job.Run(0, 100*JobPart))
}
