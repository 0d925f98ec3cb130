package shm

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
)

const (
	// tuneFrom is the least body that is timed. Smaller ones always go through the cache.
	tuneFrom = 4 << 10

	// In each period, sampleFrames frames are timed in each mode. The first few frames are passed
	// over, because in a new ring they pay for its pages.
	periodFrames = 512
	sampleStart  = 12
	sampleFrames = 4

	// Bodies from watchFrom are always timed, since a period of them is long. It ends early after longPause, or after
	// slowFrames in a row that have cost more than streaming would.
	watchFrom  = 64 << 10
	longPause  = 5 * time.Millisecond
	slowFrames = 3

	// streamingMargin is how much faster streaming must look, since it also slows the consumer.
	streamingMargin = 1.45
)

// A tuner chooses how the producer stores into the ring. Between cores that share a cache, going
// through it is fastest. Between cores that do not, taking each line back from the consumer is about
// three times slower than streaming through memory. A virtual machine cannot see which case it is in,
// and its host moves it between them, so the tuner measures both from time to time.
type tuner struct {
	chosen memcopy.Mode
	frame  int
	// The least cost for a byte in this period's samples, which sets interruptions aside.
	chosenCost, otherCost float64
	slow                  int
	last                  time.Duration // when the latest timed body began
}

func (t *tuner) mode() memcopy.Mode {
	if sample := t.frame - sampleStart; sample >= sampleFrames && sample < 2*sampleFrames {
		return !t.chosen
	}
	return t.chosen
}

// begin returns the mode for the next body, and the time if that body is timed.
func (t *tuner) begin(size int) (mode memcopy.Mode, began time.Duration) {
	if sample := t.frame - sampleStart; size >= watchFrom || (sample >= 0 && sample < 2*sampleFrames) {
		began = clock.Now()
		t.noticePause(began)
	}
	return t.mode(), began
}

// noticePause begins a new period after one, since a host tends to move a core that has been idle.
func (t *tuner) noticePause(now time.Duration) {
	if now-t.last > longPause && t.frame >= sampleStart+2*sampleFrames {
		t.frame = 0
	}
	t.last = now
}

func (t *tuner) end(began time.Duration, size int) {
	var cost float64
	if began != 0 {
		cost = float64(clock.Now()-began) / float64(size)
	}
	t.observe(cost)
}

// observe takes the cost for a byte of the frame that mode was just asked about, or zero if that was not timed.
func (t *tuner) observe(cost float64) {
	switch sample := t.frame - sampleStart; {
	case sample == 0:
		t.chosenCost = cost
	case sample > 0 && sample < sampleFrames:
		t.chosenCost = min(t.chosenCost, cost)
	case sample == sampleFrames:
		t.otherCost = cost
	case sample > sampleFrames && sample < 2*sampleFrames:
		t.otherCost = min(t.otherCost, cost)
	case sample == 2*sampleFrames:
		cached, streamed := t.chosenCost, t.otherCost
		if t.chosen == memcopy.Streamed {
			cached, streamed = streamed, cached
		}
		t.chosen = memcopy.Mode(cached > streamingMargin*streamed)
		t.otherCost, t.slow = streamed, 0
	case sample < 0 || t.chosen == memcopy.Streamed || cost <= streamingMargin*t.otherCost:
		t.slow = 0
	default:
		t.slow++
		if t.slow == slowFrames {
			t.frame = sampleStart - 1
		}
	}
	t.frame++
	if t.frame == periodFrames || (t.chosen == memcopy.Streamed && t.frame == periodFrames/4) {
		t.frame = 0
	}
}
