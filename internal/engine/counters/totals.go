package counters

import (
	"math/bits"
	"time"
)

// Totals is what an agent has done so far, and what it holds now.
type Totals struct {
	Started Table[Key, Started]
	Served  Table[Key, Served]
	Peers   Table[string, Peers] // by path

	Regions, Shares       int
	Revocations, Expiries uint64
}

// Started counts the agent's own transfers that have ended.
type Started struct {
	Succeeded   Transfers
	Failed      Errors
	FailedBytes uint64 // that completed before their transfers failed
}

// Served counts the answers to peers' requests.
type Served struct {
	Bytes, RefusedBytes uint64
	Refused             Errors
}

// Peers counts those of one path.
type Peers struct {
	Live         int
	Left, Failed uint64 // lost with a goodbye, and without
	Fallbacks    uint64
}

// ExpectTransport adds a transport's entries at zero, since a rate misses the step by which a series appears.
func (t *Totals) ExpectTransport(path string) {
	for _, op := range []Operation{Read, Write, Notify} {
		t.Started.At(Key{path, op})
	}
	for _, op := range []Operation{Read, Write, Open} {
		t.Served.At(Key{path, op})
	}
	t.Peers.At(path)
}

// ExpectLocal is ExpectTransport for a path of copies with no peer.
func (t *Totals) ExpectLocal(path string) { t.Started.At(Key{path, Copy}) }

// A Table makes its entries on first use.
type Table[K comparable, V any] map[K]*V

// At returns the entry for key.
func (t *Table[K, V]) At(key K) *V {
	entry := (*t)[key]
	if entry == nil {
		if *t == nil {
			*t = make(Table[K, V])
		}
		entry = new(V)
		(*t)[key] = entry
	}
	return entry
}

func (t *Table[K, V]) clone() (clone Table[K, V]) {
	for key, entry := range *t {
		*clone.At(key) = *entry
	}
	return clone
}

// Bounds is how many buckets have an upper bound. One more takes the rest.
const Bounds = 13

// Bound returns the longest duration in a bucket. They grow by fours from 1 µs to 17 s, so that a bucket is
// found without a search.
func Bound(bucket int) time.Duration { return time.Microsecond << (2 * bucket) }

func bucketOf(d time.Duration) int {
	micros := uint64(max(d, 1)-1) / uint64(time.Microsecond)
	return min((bits.Len64(micros)+1)/2, Bounds)
}

// Transfers counts transfers that succeeded. It has no lock, so that it can lie under one that is held anyway.
type Transfers struct {
	Bytes uint64
	// The sum of the durations has 128 bits: 10,000 transfers at a time would overflow 64 in three weeks.
	nanosLow, nanosHigh uint64
	Buckets             [Bounds + 1]uint64
}

// Add counts one transfer.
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

// Count returns how many transfers there were.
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
