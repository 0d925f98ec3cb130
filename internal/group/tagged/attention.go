package tagged

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/spin"
	"github.com/ferry-xfer/ferry/internal/engine"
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
	// Several lanes are put to sleep now and then even so, or those no longer in use would be polled for ever.
	restEvery = 256
	// maxLines is how many lanes one waiter polls. The background has the others.
	maxLines = 16
	// looksInARow lasts a few round trips of a small message.
	looksInARow = 4096
	// maxTurnTakers is the most ranks that poll on one core. With more, a lap takes longer than waking one.
	maxTurnTakers = 8
)

type attention struct {
	awake  lineSet // those that recent operations have used
	streak uint32  // how many times in a row a caller has come straight back

	leftAt   atomic.Int64 // when a caller left the lanes, if that was noted
	sleepers atomic.Int32 // how many depend on the background
	spins    spin.History
}

// A pass says how a caller is to leave the lanes.
type pass struct {
	awake bool
	timed bool // it notes when
}

type lineSet struct {
	count int
	lines [maxLines]*engine.Endpoint
}

func (s *lineSet) all() []*engine.Endpoint { return s.lines[:s.count] }

func (s *lineSet) add(line *engine.Endpoint, limit int) bool {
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

func (s *lineSet) replace(old, line *engine.Endpoint) {
	if i := slices.Index(s.all(), old); i >= 0 {
		s.lines[i] = line
	}
}

// include has waiters poll the lanes that an operation depends on, if there is room. The last place is
// kept for a waiter's own.
func (o *Office) include(op *Op) bool {
	if o.ranksPerCore > maxTurnTakers {
		return false
	}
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

// admit notes that a caller has come to the lanes.
func (o *Office) admit() pass {
	o.streak++
	if o.leftAt.Load() != 0 && clock.Now()-time.Duration(o.leftAt.Swap(0)) > briskGap {
		o.streak = 0
	}
	if o.streak < briskStreak {
		return pass{timed: true}
	}
	// Reading the clock is a good part of a message's cost. The golden ratio picks one turn in sixteen, in
	// step with no loop.
	return pass{awake: o.awake.count <= 1 || o.streak%restEvery != 0, timed: o.streak*0x9e3779b9>>28 == 0}
}

func (o *Office) noteLeaving(p pass) {
	if p.timed {
		o.leftAt.Store(int64(clock.Now()))
	}
}

// launch follows a start, and releases the lock. It sends what the start has made due. A caller that is sure
// to be straight back passes staying.
func (o *Office) launch(op *Op, staying bool) {
	r, p := op.route, pass{}
	due := r != nil && (op.Verb == Send || r.work.Load())
	if (due || op.active) && o.include(op) && due {
		p.awake = staying
		if !staying {
			p = o.admit()
		}
	}
	var line *engine.Endpoint
	if due {
		line = r.line
	}
	o.unlock()

	switch {
	case o.sleepers.Load() > 0:
		var own lineSet
		if due {
			own.add(line, 1)
		}
		o.rest(&own)
	case p.awake:
		line.Push()
	case due:
		line.Flush()
	}
	o.noteLeaving(p)
}

// arrive gives a waiter the lanes to poll.
func (o *Office) arrive(op *Op, lines *lineSet, staying bool) (p pass) {
	p.awake = o.include(op)
	if p.awake && !staying {
		p = o.admit()
	}
	lines.count = copy(lines.lines[:], o.awake.all())
	if op.route != nil {
		lines.add(op.route.line, maxLines)
	}
	return p
}

// poll reports whether the waiter has been told, or else had better park.
func (s *lineSet) poll(ctx context.Context, w *waiter, ranksPerCore int, spins *spin.History) bool {
	if ranksPerCore > maxTurnTakers {
		return false
	}
	spinner := spin.Spinner{Oversubscription: spin.Apart, History: spins}
	defer spinner.Stop()
	looks := 1
	if ranksPerCore > 1 {
		spinner.Oversubscription = spin.Crowd
	} else if s.count == 1 {
		looks = looksInARow
	}
	for {
		progressed := false
		for _, line := range s.all() {
			moved, woke := line.Poll(looks)
			if w.state.Load() == told {
				return true
			}
			progressed = progressed || moved
			if woke {
				spinner.Stop()
				runtime.Gosched() // left for another processor to steal, it would wait many times longer
			}
		}
		if ctx.Err() != nil || (!progressed && !spinner.Spin()) {
			return false
		}
		if progressed {
			spinner.Progress()
		}
	}
}

// glance is for a caller that polls and does not wait. It releases the lock meanwhile. A loop of such calls may
// leave Go no idle processor to watch the network, so it reads the lanes itself.
func (o *Office) glance(op *Op) {
	var lines lineSet
	o.arrive(op, &lines, true)
	o.unlock()
	for _, line := range lines.all() {
		line.Poll(1)
	}
	o.rest(&lines)
	spin.Yield()
	o.mu.Lock()
}

// leave ends a caller's turn at the lanes.
func (o *Office) leave(lines *lineSet, p pass) {
	if !p.awake || o.sleepers.Load() > 0 {
		o.rest(lines)
	}
	o.noteLeaving(p)
}

// rest hands the given lanes, and all that are awake, to the background.
func (o *Office) rest(lines *lineSet) {
	o.mu.Lock()
	awake := o.awake
	o.awake.count = 0
	o.unlock()
	for _, line := range awake.all() {
		line.Flush()
	}
	for _, line := range lines.all() {
		if !slices.Contains(awake.all(), line) {
			line.Flush()
		}
	}
}
