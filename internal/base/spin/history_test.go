package spin

import (
	"math"
	"runtime"
	"testing"
	"time"
)

const us = time.Microsecond

func withQuota(t *testing.T, cores float64, processors int) {
	quotaWas, processorsWere := quota, runtime.GOMAXPROCS(processors)
	quota = func() float64 { return cores }
	countProcessors()
	t.Cleanup(func() {
		quota = quotaWas
		runtime.GOMAXPROCS(processorsWere)
		countProcessors()
		probeDue.Store(0)
	})
}

// A simulation puts a spinner through waits of given lengths, on a clock of its own.
type simulation struct {
	Spinner
	now time.Duration
}

func simulate(speculative bool) *simulation {
	probeDue.Store(0)
	bannedUntil.Store(0)
	return &simulation{Spinner{History: new(History), Speculative: speculative}, time.Hour}
}

// run repeats the waits for a while, and returns the share of the time that was spent spinning.
func (s *simulation) run(total time.Duration, waits ...time.Duration) float64 {
	var spun time.Duration
	began := s.now
	for s.now-began < total {
		for _, wait := range waits {
			spun += s.wait(wait)
		}
	}
	return float64(spun) / float64(s.now-began)
}

func (s *simulation) wait(length time.Duration) (spun time.Duration) {
	began := s.now
	s.now += length
	defer s.Stop()
	s.polls++
	if !s.mayContinue(began) {
		return 0
	}
	s.mayContinue(s.now)
	return min(length, maxSpin)
}

func TestSpinningGoesOnOnlyWhereItPays(t *testing.T) {
	const request, answer = true, false
	none := math.Inf(1)
	for _, c := range []struct {
		name        string
		quota       float64
		speculative bool
		waits       []time.Duration
		least, most float64
	}{
		{"requests back to back", none, request, []time.Duration{15 * us}, 1, 1},
		{"5,000 requests a second", none, request, []time.Duration{200 * us}, 0.01, 0.05},
		{"requests just within maxSpin", none, request, []time.Duration{140 * us}, 0.01, 0.05},
		{"pairs of requests", none, request, []time.Duration{5 * us, 400 * us}, 0.01, 0.05},
		{"bursts of requests", none, request, []time.Duration{us, us, us, us, 146 * us}, 1, 1},
		{"answers just within maxSpin", none, answer, []time.Duration{140 * us}, 1, 1},
		{"every other answer late", none, answer, []time.Duration{50 * us, 350 * us}, 0.5, 0.5},
		{"answers from far away", none, answer, []time.Duration{time.Millisecond}, 0.01, 0.05},
		{"a loose quota", 2, answer, []time.Duration{50 * us}, 1, 1},
		{"a tight quota", 1.5, answer, []time.Duration{50 * us}, 0.01, 0.05},
		{"a tight quota, where parking costs more", 0.25, request, []time.Duration{15 * us}, 1, 1},
		{"probes in proportion to the quota", 0.25, request, []time.Duration{200 * us}, 0.001, 0.01},
	} {
		t.Run(c.name, func(t *testing.T) {
			withQuota(t, c.quota, 2)
			s := simulate(c.speculative)
			s.run(10*time.Millisecond, c.waits...)
			if got := s.run(32*time.Millisecond, c.waits...); got < c.least || got > c.most {
				t.Errorf("it spun for %.3f of the time, want %v to %v", got, c.least, c.most)
			}
		})
	}
}

func TestSpinningComesBackAfterOneProbe(t *testing.T) {
	withQuota(t, math.Inf(1), 2)
	s := simulate(true)
	s.run(50*time.Millisecond, 200*us)
	s.run(probeEvery, 15*us)
	if got := s.run(time.Millisecond, 15*us); got != 1 {
		t.Errorf("it spun for %.3f of the time", got)
	}
}

func TestIdleRequestsDoNotStopSpinsForAnswers(t *testing.T) {
	withQuota(t, math.Inf(1), 2)
	s := simulate(true)
	s.run(50*time.Millisecond, 200*us)
	probeDue.Store(math.MaxInt64)
	s.Speculative = false
	if s.wait(us) == 0 {
		t.Error("it did not spin")
	}
}

func TestAQuotaLimitsSpinnersAsProcessorsDo(t *testing.T) {
	for cores, want := range map[float64]int32{0.25: 1, 2.5: 1, 4: 3, 64: 7} {
		withQuota(t, cores, 8)
		if maxSpinners.Load() != want {
			t.Errorf("%v cores allow %d spinners, want %d", cores, maxSpinners.Load(), want)
		}
	}
}
