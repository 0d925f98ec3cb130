package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
)

type counts map[string]int64

// A counters is counts that many goroutines add to.
type counters struct {
	mu     sync.Mutex
	counts counts
}

func (t *counters) add(what string, n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = counts{}
	}
	t.counts[what] += n
}

// take returns the counts, and starts again from none.
func (t *counters) take() (taken counts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken, t.counts = t.counts, nil
	return taken
}

const faultPrefix = "faults: "

func (c counts) faults() (all int64) {
	for what, n := range c {
		if strings.HasPrefix(what, faultPrefix) {
			all += n
		}
	}
	return all
}

func (t *counters) faults() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts.faults()
}

func bytesVerified(l path) string { return "bytes verified: " + string(l) }

func (c counts) checkVerified() error {
	for _, l := range paths() {
		if c[bytesVerified(l)] == 0 {
			return fmt.Errorf("nothing was verified over %s", l)
		}
	}
	return nil
}

func (c counts) print(out io.Writer) {
	const row = "%-48s %14d\n"
	for _, what := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(out, row, what, c[what])
	}
	fmt.Fprintf(out, row, "faults in all", c.faults())
}
