package parallel

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestTheCoresFollowTheQuota(t *testing.T) {
	for _, c := range []struct {
		processors int
		quota      float64
		want       int
	}{{100, math.Inf(1), 100}, {100, 12.5, 13}, {100, 0.5, 2}, {4, 50, 4}, {1, 50, 1}} {
		if got := coresWithin(c.processors, c.quota); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

// A host is a model in which each thread copies 8 GB/s, until enough of them use up the memory's bandwidth.
type host struct{ cores, enough int }

var hosts = []host{{100, 3}, {100, 8}, {100, 14}, {100, 30}, {100, 60}, {100, 1000}, {20, 60}}

func (h host) rate(threads int) float64 { return 8e9 * float64(min(threads, h.enough, h.cores)) }

// want checks that a number of threads gets most of the best rate, and that not many of them are of no use.
func (h host) want(t *testing.T, threads, least int) {
	t.Helper()
	if threads > h.cores || h.rate(threads) < 0.85*h.rate(h.cores) || threads > max(least, h.enough*3/2) {
		t.Errorf("%+v has %d threads", h, threads)
	}
}

// copyOn runs copies of 1 GiB, in which each part's rate is off by up to a half. It returns the median of the threads.
func copyOn(h host, tuner *tuner, now *time.Duration) int {
	random := rand.New(rand.NewPCG(1, 2))
	var used []int
	for range 100 {
		tuner.interrupt()
		for done := int64(0); done < 1<<30; {
			threads := int(tuner.threads.Load())
			took := float64(threads*JobPart) / h.rate(threads) * (0.5 + random.Float64())
			*now, done, used = *now+time.Duration(took*1e9), done+int64(threads*JobPart), append(used, threads)
			tuner.observe(*now, done, h.cores)
		}
		*now += time.Millisecond
	}
	slices.Sort(used)
	return used[len(used)/2]
}

func TestLongJobsGetAsManyThreadsAsHelp(t *testing.T) {
	for _, h := range hosts {
		var now time.Duration
		tuner := newTuner()
		h.want(t, copyOn(h, tuner, &now), baseThreads)
		h.enough = 2 // as when other processes take the bandwidth
		h.want(t, copyOn(h, tuner, &now), baseThreads)
	}
}

func TestConcurrencyGrowsOnlyWhileThatHelps(t *testing.T) {
	const least, step = 4, 8 << 20
	grow := func(h host) *growth {
		g := newGrowth(least, h.cores)
		for now := time.Duration(0); !g.ended; {
			threads := g.search.threads()
			began := now
			now += time.Duration(float64(threads*step) / h.rate(threads) * 1e9)
			for range threads {
				g.record(began, now, step)
			}
		}
		return g
	}
	for _, h := range hosts {
		g := grow(h)
		h.want(t, g.search.threads(), least)
		g.end()
	}
	first, second := grow(host{100, 1000}), grow(host{100, 1000})
	if both := first.search.threads() + second.search.threads(); both > 100+least {
		t.Errorf("two copies have %d threads", both)
	}
	first.end()
	second.end()
	if grown.Load() != 0 {
		t.Errorf("%d threads are still counted", grown.Load())
	}
}

// A sleeper is work that any number of threads can do side by side, on a host with any number of cores.
type sleeper struct{ now, most atomic.Int32 }

func (s *sleeper) sleep() error {
	now := s.now.Add(1)
	defer s.now.Add(-1)
	for most := s.most.Load(); now > most && !s.most.CompareAndSwap(most, now); {
		most = s.most.Load()
	}
	time.Sleep(time.Millisecond)
	return nil
}

func TestWorkSpreadsOverManyCoresWithinTheQuota(t *testing.T) {
	const allowed = 14
	useProcessors(t, 100)
	before := quota
	quota = func() float64 { return allowed }
	defer func() { quota, jobTuner = before, newTuner() }()
	for name, run := range map[string]func(*sleeper) error{
		"a job": func(s *sleeper) error {
			return NewJob(func(int64, int64) error { return s.sleep() }).Run(0, 400*JobPart)
		},
		"Growing": func(s *sleeper) error {
			return Growing(t.Context(), 4, Range(100), func(int) int64 { return 1 }, func(context.Context, int) error { return s.sleep() })
		},
	} {
		var s sleeper
		Eventually(t, name+" to grow", func() bool {
			Check(t, run(&s))
			return s.most.Load() > baseThreads
		})
		if s.most.Load() > allowed {
			t.Errorf("%s has had %d threads", name, s.most.Load())
		}
	}
}
