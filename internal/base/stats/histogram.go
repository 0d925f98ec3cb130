package stats

import (
	"encoding/json"
	"fmt"
	"math/bits"
	"time"
)

// The significant bits of a histogram.
const (
	Fine   = 11 // good to 0.1%
	Coarse = 8  // good to 1%
)

// longestBits reaches past a month, since a request of a trace may queue for as long as the trace lasts.
const longestBits = 52

// A Histogram holds durations in constant space, with an exact mean. Each doubling has as many buckets as the last.
// It is not HdrHistogram's, because recording in that takes a good part of the timed loop's 50 ns.
type Histogram struct {
	bits   uint8
	count  int64
	sum    time.Duration
	counts []int64
}

// NewHistogram takes Fine or Coarse.
func NewHistogram(significant uint8) Histogram {
	return Histogram{bits: significant, counts: make([]int64, (longestBits-int(significant)+2)<<(significant-1))}
}

// Record takes one more duration.
func (h *Histogram) Record(d time.Duration) {
	h.count++
	h.sum += d
	value := uint64(min(max(d, 0), 1<<longestBits-1))
	dropped := bits.Len64(value >> h.bits)
	h.counts[dropped<<(h.bits-1)+int(value>>dropped)]++
}

// longestIn returns the longest duration that a bucket holds.
func (h *Histogram) longestIn(bucket int) time.Duration {
	dropped := max(bucket>>(h.bits-1)-1, 0)
	return time.Duration(bucket-dropped<<(h.bits-1)+1)<<dropped - 1
}

// Add takes all those of a histogram that is just as fine.
func (h *Histogram) Add(other Histogram) {
	h.count += other.count
	h.sum += other.sum
	for i := range min(len(h.counts), len(other.counts)) {
		h.counts[i] += other.counts[i]
	}
}

// MeanUs is in microseconds.
func (h *Histogram) MeanUs() float64 { return float64(h.sum) / float64(max(h.count, 1)) / 1e3 }

// PercentileUs is nixlbench's: of n sorted values, the one at index floor(n x percent / 100).
func (h *Histogram) PercentileUs(percent float64) float64 {
	return float64(h.At(int64(float64(h.count)*percent/100))) / 1e3
}

// At returns the value at an index, counting from 0 in sorted order and rounding up. Past the end it is zero.
func (h *Histogram) At(index int64) time.Duration {
	for bucket, count := range h.counts {
		index -= count
		if index < 0 {
			return h.longestIn(bucket)
		}
	}
	return 0
}

// A sparseHistogram is one as it passes between processes.
type sparseHistogram struct {
	Bits   uint8
	Sum    time.Duration
	Counts map[int]int64
}

// MarshalJSON leaves out the empty buckets.
func (h Histogram) MarshalJSON() ([]byte, error) {
	sparse := sparseHistogram{h.bits, h.sum, make(map[int]int64)}
	for bucket, count := range h.counts {
		if count > 0 {
			sparse.Counts[bucket] = count
		}
	}
	return json.Marshal(sparse)
}

// UnmarshalJSON undoes MarshalJSON.
func (h *Histogram) UnmarshalJSON(text []byte) error {
	var sparse sparseHistogram
	if err := json.Unmarshal(text, &sparse); err != nil {
		return err
	}
	*h = NewHistogram(min(max(sparse.Bits, Coarse), Fine))
	h.sum = sparse.Sum
	for bucket, count := range sparse.Counts {
		if bucket < 0 || bucket >= len(h.counts) {
			return fmt.Errorf("a histogram has no bucket %d", bucket)
		}
		h.counts[bucket], h.count = count, h.count+count
	}
	return nil
}
