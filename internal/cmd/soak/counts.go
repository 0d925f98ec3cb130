package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
)

type counts map[string]int64

// A tally is counts that many goroutines add to.
type tally struct {
	mu     sync.Mutex
	counts counts
}

func (t *tally) add(what string, n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = counts{}
	}
	t.counts[what] += n
}

// take returns the counts, and starts again from none.
func (t *tally) take() (taken counts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken, t.counts = t.counts, nil
	return taken
}

func bytesVerified(l link) string { return "bytes verified: " + string(l) }

func (c counts) checkVerified() error {
	for _, l := range links() {
		if c[bytesVerified(l)] == 0 {
			return fmt.Errorf("nothing was verified over %s", l)
		}
	}
	return nil
}

func (c counts) print(out io.Writer) {
	for _, what := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(out, "%-36s %14d\n", what, c[what])
	}
}
