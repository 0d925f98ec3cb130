package mail

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/clock"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/spin"
)

// This file decides who looks after the lanes. It bears only on speed: a lane that a caller has left awake
// goes back to the background by a timer.
//
// Putting a lane to sleep between two calls can cost more than a message, and so can sending an
// acknowledgement by itself. So a caller that has been coming straight back is trusted to do so again. If
// it does not, the other ranks wait for that timer, which is why the trust takes a long streak to earn.

const (
	briskGap    = 10 * time.Microsecond
	briskStreak = 128
	// Lanes are put to sleep now and then even so, or those no longer in use would be polled for ever.
	restEvery = 256
	// maxLines is how many lanes one waiter polls. The background has the others.
	maxLines = 16
)

type attention struct {
	awake  lineSet // those that recent operations have used
	streak int     // how many times in a row a caller has come straight back

	leftAt   atomic.Int64 // when a caller last left the lanes, or zero
	sleepers atomic.Int32 // how many depend on the background
}

type lineSet struct {
	count int
	lines [maxLines]*engine.Line
}

func (s *lineSet) all() []*engine.Line { return s.lines[:s.count] }

func (s *lineSet) add(line *engine.Line, limit int) bool {
	if slices.Contains(s.all(), line) {
		return true
	}
	if s.count >= limit {
		return false
	}
	s.lines[s.count] = line
	s.count++
	return true
}

// include has waiters poll the lanes that an operation depends on, if there is room. The last place is
// kept for a waiter's own.
func (o *Office) include(op *Op) bool {
	if op.route != nil {
		return o.awake.add(op.route.line, maxLines-1)
	}
	for _, member := range op.box.members {
		if !o.awake.add(o.routes[member].line, maxLines-1) {
			return false
		}
	}
	return true
}

// isBrisk notes that a caller has come to the lanes, and reports whether it may leave them awake.
func (o *Office) isBrisk() bool {
	if leftAt := o.leftAt.Load(); leftAt != 0 {
		if o.streak++; clock.Now()-time.Duration(leftAt) > briskGap {
			o.streak = 0
		}
	}
	return o.streak >= briskStreak && o.streak%restEvery != 0
}

// launch follows a start, and releases the lock. It sends what the start has made due.
func (o *Office) launch(op *Op, staying bool) {
	r := op.route
	due := r != nil && r.work.Load()
	polled := !o.crowded && (due || op.active) && o.include(op)
	brisk := polled && due && !staying && o.isBrisk()
	o.unlock()

	switch {
	case o.sleepers.Load() > 0:
		var own lineSet
		if due {
			own.add(r.line, 1)
		}
		o.rest(&own)
	case !due:
	case polled && (brisk || staying):
		r.line.Push()
	default:
		r.line.Visit()
	}
	if due && polled && !staying {
		o.leftAt.Store(int64(clock.Now()))
	}
}

// arrive gives a waiter the lanes to poll, and reports whether it may leave them awake.
func (o *Office) arrive(op *Op, lines *lineSet) (brisk bool) {
	if !o.crowded {
		brisk = o.include(op) && o.isBrisk()
		lines.count = copy(lines.lines[:], o.awake.all())
	}
	if op.route != nil {
		lines.add(op.route.line, maxLines)
	}
	return brisk
}

// poll reports whether the waiter has been told, or else had better park.
func (s *lineSet) poll(w *waiter, cancelled <-chan struct{}) bool {
	var spinner spin.Spinner
	defer spinner.Stop()
	for {
		progressed := false
		for _, line := range s.all() {
			moved, woke := line.Poll()
			if w.state.Load() == told {
				return true
			}
			if progressed = progressed || moved; woke {
				spinner.Stop()
				runtime.Gosched() // left for another processor to steal, it would wait many times longer
			}
		}
		if isClosed(cancelled) || (!progressed && !spinner.Spin()) {
			return false
		}
		if progressed {
			spinner.Progress()
		}
	}
}

// leave ends a caller's turn at the lanes.
func (o *Office) leave(lines *lineSet, brisk, staying bool) {
	if (!brisk && !staying) || lines.count == maxLines || o.sleepers.Load() > 0 {
		o.rest(lines)
	}
	if !staying {
		o.leftAt.Store(int64(clock.Now()))
	} else if o.leftAt.Load() != 0 {
		o.leftAt.Store(0)
	}
}

// rest hands the given lanes, and all that are awake, to the background.
func (o *Office) rest(lines *lineSet) {
	o.mu.Lock()
	awake := o.awake
	o.awake.count = 0
	o.unlock()
	for _, line := range awake.all() {
		line.Visit()
	}
	for _, line := range lines.all() {
		if !slices.Contains(awake.all(), line) {
			line.Visit()
		}
	}
}
