package parallel

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/spin"
)

const (
	// JobPart is how much a worker takes at a time.
	JobPart = 256 << 10
	// A helper takes about as long to wake as helpFrom bytes take to copy.
	helpFrom = 1 << 20
	// A helper exits after one time slice, and is started again. Go looks at the network only on a processor that has
	// nothing to run, so one that stayed would keep every peer waiting.
	timeSlice = 500 * time.Microsecond
)

var (
	// workers counts the callers and the helpers of all jobs. Helpers are called only while they number fewer than the cores.
	workers atomic.Int32
	// runs counts the calls of Run that the tuner knows of.
	runs     atomic.Int32
	jobTuner = newTuner()
)

// A Job splits work on bytes between its caller and idle cores. It can be run again and again without allocating.
type Job struct {
	work func(off, n int64) error
	help func()

	called  atomic.Int32 // the helpers that are on their way or at work
	wanted  atomic.Int32 // how many of them may go on
	working atomic.Int32 // those that have a part
	parts   sync.WaitGroup

	mu        sync.Mutex
	next, end int64 // are equal between calls of Run
	err       error
}

// NewJob returns a job that calls work for each part, on several goroutines at once.
func NewJob(work func(off, n int64) error) *Job {
	j := &Job{work: work}
	j.help = j.helpForSlice
	return j
}

// Run works from start to end, and returns once no call of work is left, with the first error. It never waits for a
// helper to start.
func (j *Job) Run(start, end int64) error {
	workers.Add(1)
	defer workers.Add(-1)
	j.mu.Lock()
	j.next, j.end, j.err = start, end, nil
	j.mu.Unlock()

	var most int
	if end-start > helpFrom {
		most = cores()
	}
	tuned := most > baseThreads
	if tuned {
		runs.Add(1)
		defer runs.Add(-1)
		jobTuner.interrupt()
	}
	for off, n := j.claim(false); n > 0; off, n = j.claim(false) {
		if tuned {
			tune(off-start, end-off, most)
		}
		j.callHelpers(end-off, int32(most))
		j.do(off, n)
	}

	var spinner spin.Spinner
	for j.working.Load() > 0 && spinner.Spin() { //nolint:revive // the condition is the loop's work
	}
	spinner.Stop()
	j.parts.Wait()
	return j.err
}

func tune(done, left int64, cores int) {
	if runs.Load() == 1 && left > int64(jobTuner.threads.Load())*helpFrom {
		jobTuner.observe(clock.Now(), done, cores)
	} else {
		jobTuner.interrupt()
	}
}

// callHelpers brings the job up to its part of the tuner's threads, or to baseThreads if that is more.
func (j *Job) callHelpers(left int64, cores int32) {
	wanted := max(jobTuner.threads.Load()/max(runs.Load(), 1), baseThreads) - 1
	if j.wanted.Load() != wanted {
		j.wanted.Store(wanted)
	}
	for called := j.called.Load(); called < wanted && left > int64(called+1)*helpFrom && workers.Load() < cores; called++ {
		workers.Add(1)
		j.called.Add(1)
		go j.help()
	}
}

// helpForSlice may begin after the call of Run that started it has ended. It then helps the next, or finds nothing to claim.
func (j *Job) helpForSlice() {
	defer j.called.Add(-1)
	defer workers.Add(-1)
	for end := clock.Now() + timeSlice; clock.Now() < end && j.called.Load() <= j.wanted.Load(); {
		off, n := j.claim(true)
		if n == 0 {
			return
		}
		j.do(off, n)
		j.parts.Done()
		j.working.Add(-1)
	}
}

func (j *Job) claim(helping bool) (off, n int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	off, n = j.next, min(JobPart, j.end-j.next)
	j.next += n
	if helping && n > 0 {
		j.working.Add(1)
		j.parts.Add(1)
	}
	return off, n
}

func (j *Job) do(off, n int64) {
	spin.YieldCore()
	if err := j.work(off, n); err != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.next = j.end
		if j.err == nil {
			j.err = err
		}
	}
}
