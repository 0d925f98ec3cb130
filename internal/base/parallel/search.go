package parallel

import (
	"cmp"
	"math"
	"os"
	"runtime"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
)

// This file decides how many threads copy. Where more stop helping depends on the host's memory and on the store, so
// it is measured.

// quota is the CPU time that the process's control group allows, in cores.
var quota = sync.OnceValue(func() float64 { return cgroup.Cores(os.DirFS("/")) })

// cores returns how many threads can be kept busy.
func cores() int { return coresWithin(runtime.GOMAXPROCS(0), quota()) }

// coresWithin applies a quota as Go does unless GOMAXPROCS has been set: rounded up, and never below two.
func coresWithin(processors int, quota float64) int {
	return int(min(float64(processors), max(math.Ceil(quota), 2)))
}

// minGain is how much an added thread must raise the rate, as a part of what each of the others moves.
const minGain = 0.25

// A search looks for the number of threads beyond which more do not help. It measures the settled number and then
// tries another, half as many again or a third fewer. It goes on in one direction until a trial fails, and then turns.
type search struct {
	least   int
	settled int
	rate    float64 // with the settled number
	trial   int     // zero while that is being measured
	down    bool
}

func newSearch(least int) search { return search{least: least, settled: least} }

// threads returns the number to measure next.
func (s *search) threads() int { return cmp.Or(s.trial, s.settled) }

// record takes the rate with that number, and the most that may be tried. It reports false when the search has turned.
func (s *search) record(rate float64, most int) (goesOn bool) {
	if s.trial == 0 || s.isBetter(rate) {
		s.settled, s.rate = s.threads(), rate
		s.trial = min(s.settled+max(s.settled/2, 1), max(most, s.settled))
		if s.down {
			s.trial = max(s.settled-s.settled/3, s.least)
		}
		if s.trial != s.settled {
			return true
		}
	}
	s.trial, s.down = 0, !s.down
	return false
}

func (s *search) isBetter(trialRate float64) bool {
	if s.down {
		return !helps(s.trial, s.settled, trialRate, s.rate)
	}
	return helps(s.settled, s.trial, s.rate, trialRate)
}

func helps(fewer, more int, rateOfFewer, rateOfMore float64) bool {
	return rateOfMore-rateOfFewer > minGain*float64(more-fewer)*rateOfFewer/float64(fewer)
}
