package etcd

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// maintain keeps the entry in place, and answers liveness checks, until the context ends.
func (p *publication) maintain(ctx context.Context) {
	h := maintainer{publication: p}
	for pause := lastPause; ; pause = min(2*pause, max(lastPause, p.store.config.Lease/2)) {
		err := h.followEntry(ctx)
		if ctx.Err() != nil {
			return
		}
		if h.state == listed {
			pause = lastPause
		}
		if h.enter(unreachable) {
			p.log.Warn("the entry in etcd cannot be kept up; still trying", "error", p.store.explain("keep the entry", err))
		}
		clock.Sleep(ctx, jittered(pause))
	}
}

// A maintainer remembers a publication's state, so as to log each change once.
type maintainer struct {
	*publication
	state entryState
}

type entryState int

const (
	listed entryState = iota
	lost
	displaced
	unreachable
)

// enter reports whether the state is new.
func (h *maintainer) enter(state entryState) bool {
	changed := h.state != state
	h.state = state
	return changed
}

// followEntry acts on each change to the key, until something fails.
func (h *maintainer) followEntry(ctx context.Context) error {
	s := h.store
	for record, err := range s.followKey(ctx, h.key, s.config.Timeout) {
		switch {
		case err != nil:
		case record == nil:
			if h.enter(lost) {
				h.log.Warn("the entry has gone from etcd; publishing it again")
			}
			// A wipe sends every agent here at once.
			clock.Sleep(ctx, rand.N(min(s.config.Lease/10, time.Second)))
			_, err = h.claim(ctx) // the next record shows who has won
		case record.Lease != h.lease:
			if h.enter(displaced) {
				h.log.Error("another instance has taken the name in etcd; this one cannot be found until the name is free again")
			}
		default:
			if h.enter(listed) {
				h.log.Info("the entry is in etcd again")
			}
			err = h.answerLivenessCheck(ctx, record)
		}
		if err != nil {
			return err
		}
	}
	panic("followKey ends only with an error")
}
