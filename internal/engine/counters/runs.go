package counters

import (
	"math/bits"
	"time"
)

// Bounds is how many buckets have an upper bound. One more takes the rest.
const Bounds = 13

// Bound returns the longest duration in a bucket. They grow by fours from 1 µs to 17 s, so that a bucket is
// found without a search.
func Bound(bucket int) time.Duration { return time.Microsecond << (2 * bucket) }

func bucketOf(d time.Duration) int {
	micros := uint64(max(d, 1)-1) / uint64(time.Microsecond)
	return min((bits.Len64(micros)+1)/2, Bounds)
}

// Transfers counts runs that succeeded. It has no lock, so that it can lie under one that is held anyway.
type Transfers struct {
	Bytes uint64
	// The sum of the durations has 128 bits: 10,000 runs at a time would overflow 64 in three weeks.
	nanosLow, nanosHigh uint64
	Buckets             [Bounds + 1]uint64
}

// Add counts one run.
func (r *Transfers) Add(bytes int64, took time.Duration) {
	r.Bytes += uint64(bytes)
	r.addNanos(uint64(took), 0)
	r.Buckets[bucketOf(took)]++
}

func (r *Transfers) addNanos(low, high uint64) {
	var carry uint64
	r.nanosLow, carry = bits.Add64(r.nanosLow, low, 0)
	r.nanosHigh += high + carry
}

func (r *Transfers) merge(other *Transfers) {
	r.Bytes += other.Bytes
	r.addNanos(other.nanosLow, other.nanosHigh)
	for i, n := range other.Buckets {
		r.Buckets[i] += n
	}
}

// Count returns how many runs there were.
func (r *Transfers) Count() (count uint64) {
	for _, n := range r.Buckets {
		count += n
	}
	return count
}

// Seconds returns how long they took in all.
func (r *Transfers) Seconds() float64 {
	return (float64(r.nanosHigh)*(1<<64) + float64(r.nanosLow)) / float64(time.Second)
}
