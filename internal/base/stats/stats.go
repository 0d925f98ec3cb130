// Package stats sums measurements up.
package stats

import (
	"math"
	"slices"
)

// Median returns the middle value, or the mean of the two in the middle. There must be at least one.
func Median[T ~int64 | ~float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// A Spread is the running mean and standard deviation of some values, by Welford's method.
type Spread struct {
	Count   int
	Mean    float64
	squares float64
}

// Record takes one more value.
func (s *Spread) Record(value float64) {
	s.Count++
	step := value - s.Mean
	s.Mean += step / float64(s.Count)
	s.squares += step * (value - s.Mean)
}

// Deviation is zero until there are two values.
func (s *Spread) Deviation() float64 { return math.Sqrt(s.squares / float64(max(s.Count-1, 1))) }
