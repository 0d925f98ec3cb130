package engine

import (
	"math/rand/v2"
	"testing"
	"time"
)

// A modelPath limits the bytes a second of each lane, and of all together.
type modelPath struct {
	each, all float64
	roundTrip time.Duration
	idle      time.Duration // the most between two transfers, of 30 ms each
}

// run feeds a tuner for so much busy time. It returns how much of that was spent on each number of lanes.
func (m modelPath) run(t *laneTuner, random *rand.Rand, duration time.Duration) map[int]time.Duration {
	const chunk, transfer = 4 << 20, 30 * time.Millisecond
	spent, d := map[int]time.Duration{}, delivery{size: chunk, lanes: t.wanted(), now: t.latest, roundTrip: m.roundTrip}
	changedAt, noise := d.now, 1.0
	for busy := time.Duration(0); busy < duration; {
		if d.now-d.began >= transfer {
			d.now += time.Duration(random.Float64() * float64(m.idle))
			d.began, noise = d.now, 0.85+0.3*random.Float64()
		}
		rate := noise * min(m.each*float64(d.lanes), m.all)
		if d.now-changedAt < 6*m.roundTrip { // slow start
			rate /= 3
		}
		took := time.Duration(chunk / rate * float64(time.Second))
		d.now, busy = d.now+took, busy+took
		spent[d.lanes] += took
		if t.add(d) {
			d.lanes, changedAt = t.wanted(), d.now
		}
	}
	return spent
}

func TestLanesGrowWhileTheRateDoes(t *testing.T) {
	const duration = 30 * time.Second
	for _, c := range []struct {
		name       string
		path       modelPath
		most, want int
	}{
		{"a full link", modelPath{each: 3e9, all: 3e9}, 32, 4},
		{"a cap on each stream", modelPath{each: 0.6e9, all: 9.6e9}, 32, 16},
		{"too few cores", modelPath{each: 0.6e9, all: 50e9}, 11, 11},
		{"pauses between transfers", modelPath{each: 0.6e9, all: 4.8e9, idle: time.Second}, 32, 8},
		{"a long link", modelPath{each: 0.3e9, all: 4.8e9, roundTrip: 50 * time.Millisecond}, 32, 16},
	} {
		for seed := range uint64(10) {
			spent := c.path.run(newLaneTuner(4, c.most), rand.New(rand.NewPCG(seed, 0)), duration)
			if spent[c.want] < duration*3/4 {
				t.Errorf("%s, seed %d: want mostly %d lanes, got %v", c.name, seed, c.want, spent)
			}
		}
	}
}

func TestATrialThatFailedIsMadeAgainLater(t *testing.T) {
	tuner, random := newLaneTuner(4, 16), rand.New(rand.NewPCG(1, 0))
	modelPath{each: 1e9, all: 2e9}.run(tuner, random, time.Second)
	if tuner.wanted() != 4 {
		t.Fatalf("a busy link has %d lanes", tuner.wanted())
	}
	modelPath{each: 1e9, all: 50e9}.run(tuner, random, 5*time.Second)
	if tuner.wanted() != 16 {
		t.Fatalf("once it is free it has %d", tuner.wanted())
	}
}

func TestNoMoreLanesAreAskedForUntilTheLastHaveCome(t *testing.T) {
	tuner := newLaneTuner(4, 32)
	for i := range time.Duration(1000) {
		if tuner.add(delivery{size: 1 << 20, lanes: 3, now: i * time.Millisecond}) {
			t.Fatalf("it wants %d", tuner.wanted())
		}
	}
}
