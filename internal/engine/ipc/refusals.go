package ipc

import (
	"maps"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// retryAfter is how long copies go straight to the lanes once a mapping has failed. Most causes last, such as a GPU that
// a container cannot see, and each try costs a call to the peer's process and one to the driver.
const retryAfter = 5 * time.Second

// refusals are the recent failures to map.
type refusals struct {
	mu      sync.Mutex
	all     map[refusalKey]refusal
	sweepAt time.Duration
}

type refusalKey struct {
	share     uint64 // the copy's first
	direction plan.Direction
	by        region.Importer
}

type refusal struct {
	cause error
	until time.Duration
}

// recent returns why such a copy has just failed to map, or nil.
func (r *refusals) recent(key refusalKey) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known, ok := r.all[key]; ok && clock.Now() < known.until {
		return known.cause
	}
	return nil
}

func (r *refusals) add(key refusalKey, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := clock.Now()
	if r.all == nil {
		r.all = make(map[refusalKey]refusal)
	}
	if now >= r.sweepAt {
		maps.DeleteFunc(r.all, func(_ refusalKey, old refusal) bool { return old.until <= now })
		r.sweepAt = now + retryAfter
	}
	r.all[key] = refusal{cause, now + retryAfter}
}
