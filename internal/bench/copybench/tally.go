package copybench

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/stats"
)

// totals add up some requests. Their size does not depend on how many.
type totals struct {
	Requests, Bytes int64
	Wall            time.Duration // for all threads together, so it is never a sum over threads
	CPU             time.Duration
	Path            string
	Encrypted       bool

	Latency, Prep, Post, Tx stats.Histogram
}

func newTotals() *totals {
	return &totals{
		Latency: stats.NewHistogram(stats.Fine), Prep: stats.NewHistogram(stats.Coarse),
		Post: stats.NewHistogram(stats.Coarse), Tx: stats.NewHistogram(stats.Coarse),
	}
}

// add adds all but the wall time, which depends on whether the two overlapped.
func (t *totals) add(other *totals) {
	t.Requests += other.Requests
	t.Bytes += other.Bytes
	t.CPU += other.CPU
	t.Path = joinPaths(t.Path, other.Path)
	t.Encrypted = t.Encrypted || other.Encrypted
	t.Latency.Add(other.Latency)
	t.Prep.Add(other.Prep)
	t.Post.Add(other.Post)
	t.Tx.Add(other.Tx)
}

// gbps is gigabytes a second, which is bytes a nanosecond.
func gbps(bytes int64, wall time.Duration) float64 { return float64(bytes) / float64(max(wall, 1)) }
