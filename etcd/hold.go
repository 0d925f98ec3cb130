package etcd

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// hold keeps the entry in place, and answers knocks, until the context ends.
func (p *publication) hold(ctx context.Context) {
	h := holder{publication: p}
	for pause := lastPause; ; pause = min(2*pause, max(lastPause, p.store.config.Lease/2)) {
		err := h.tend(ctx)
		if ctx.Err() != nil {
			return
		}
		if h.state == listed {
			pause = lastPause
		}
		if h.enter(cutOff) {
			p.log.Warn("the entry in etcd cannot be kept up; still trying", "error", p.store.explain("keep the entry", err))
		}
		clock.Sleep(ctx, jittered(pause))
	}
}

// A holder remembers how a publication stands, so as to log each trouble once.
type holder struct {
	*publication
	state standing
}

type standing int

const (
	listed standing = iota
	lost
	displaced
	cutOff
)

// enter reports whether the state is new.
func (h *holder) enter(state standing) bool {
	changed := h.state != state
	h.state = state
	return changed
}

// tend acts on each change to the key, until something fails.
func (h *holder) tend(ctx context.Context) error {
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
				h.log.Error("another run has taken the name in etcd; this one cannot be found until the name is free again")
			}
		default:
			if h.enter(listed) {
				h.log.Info("the entry is in etcd again")
			}
			err = h.answer(ctx, record)
		}
		if err != nil {
			return err
		}
	}
	panic("followKey ends only with an error")
}
