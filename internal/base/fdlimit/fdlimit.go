// Package fdlimit admits peers only while the process has file descriptors for them. Without it, a crowd's half-made
// links would take every descriptor, and none could be finished.
package fdlimit

import (
	"context"
	"errors"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const (
	// perLink is the most that setting up a link on TCP or shared memory takes.
	perLink = 6
	// margin is left for the rest of the program, and half of it for the callers that are being refused.
	margin = 32
	// So many callers are accepted even near the limit, since they may be the connections that links are waiting for.
	fewCallers = 8
	// Counting descriptors takes time in their number, so it is given one part of the time in this many.
	countShare = 20
)

// callers counts the accepted connections that have no reservation. Each soon gets one, joins a link or is closed.
var callers atomic.Int64

var process struct {
	sync.Mutex
	open      int64 // at the latest count, without callers
	countedAt time.Duration
	countTook time.Duration
	linked    int64 // reservations that have ended since that count
	reserved  int64 // those that have not
}

// awaited are the callers that have yet to say what they want.
var awaited = struct {
	sync.Mutex
	callers map[*Caller]stay
}{callers: make(map[*Caller]stay)}

type stay struct {
	until   time.Duration
	turnOut func()
}

// A Caller is a connection that has been accepted.
type Caller struct{ reserved bool }

// Arrive counts a caller, until its Leave.
func Arrive() *Caller {
	callers.Add(1)
	return new(Caller)
}

// Allow gives the caller so long to take its next step. After that, turnOut is called if it keeps others from being accepted.
func (c *Caller) Allow(span time.Duration, turnOut func()) {
	awaited.Lock()
	defer awaited.Unlock()
	awaited.callers[c] = stay{clock.Now() + span, turnOut}
}

func (c *Caller) forget() {
	awaited.Lock()
	defer awaited.Unlock()
	delete(awaited.callers, c)
}

// turnOutOne picks the caller that is most overdue, whichever agent it has called.
func turnOutOne() {
	awaited.Lock()
	defer awaited.Unlock()
	var worst *Caller
	due := clock.Now()
	for c, s := range awaited.callers {
		if s.until < due {
			worst, due = c, s.until
		}
	}
	if worst != nil {
		awaited.callers[worst].turnOut()
		delete(awaited.callers, worst)
	}
}

// Reserve sets descriptors aside for the caller's link. It is ErrLimit if there are too few, or ErrBusy if that will be
// known only once other links have been made.
func (c *Caller) Reserve() error {
	process.Lock()
	defer process.Unlock()
	room, limit := room()
	switch unsettled := process.linked + process.reserved; {
	case room >= (unsettled+1)*perLink+margin:
		c.reserve()
		return nil
	case room >= perLink+margin:
		return errs.New(errs.ErrBusy, "the agent's last file descriptors are set aside for peers that are connecting")
	default:
		return errs.New(errs.ErrLimit, "the agent's process is near its limit of %d open files (ulimit -n)", limit)
	}
}

// Replace is Reserve for a link that takes the place of another, and so of its descriptors.
func (c *Caller) Replace() {
	process.Lock()
	defer process.Unlock()
	c.reserve()
}

func (c *Caller) reserve() {
	c.forget()
	c.reserved = true
	process.reserved++
	callers.Add(-1)
}

// Leave follows the caller's refusal, or the end of its set-up.
func (c *Caller) Leave() {
	if !c.reserved {
		c.forget()
		callers.Add(-1)
		return
	}
	process.Lock()
	defer process.Unlock()
	process.reserved--
	process.linked++
}

// AwaitRoom returns once another connection may be accepted, or ctx ends. Callers wait in the kernel meanwhile.
func AwaitRoom(ctx context.Context) {
	for IsCrowded() && ctx.Err() == nil {
		turnOutOne()
		clock.Sleep(ctx, time.Millisecond)
	}
}

// IsCrowded reports whether no connection may be accepted until a caller has left.
func IsCrowded() bool {
	if callers.Load() < fewCallers {
		return false
	}
	process.Lock()
	defer process.Unlock()
	room, _ := room()
	return room < (process.linked+process.reserved)*perLink+callers.Load()+margin/2
}

// room returns how many descriptors were free at the latest count. The caller holds the lock.
func room() (free, limit int64) {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return math.MaxInt32, math.MaxInt32
	}
	limit = int64(min(files.Cur, math.MaxInt32))
	if began := clock.Now(); began-process.countedAt >= min(countShare*process.countTook, time.Second) {
		before := callers.Load()
		open := count(limit)
		process.open, process.linked = open-max(before, callers.Load()), 0
		process.countedAt, process.countTook = began, clock.Now()-began
	}
	return limit - process.open, limit
}

// count returns zero if the system does not say, as in a container without /proc.
func count(limit int64) int64 {
	// From Linux 6.2 the directory's size is the count, which saves listing it.
	if info, err := os.Stat("/proc/self/fd"); err == nil && info.Size() > 0 {
		return info.Size()
	}
	listing, err := os.Open("/dev/fd")
	if errors.Is(err, syscall.EMFILE) {
		return limit
	} else if err != nil {
		return 0
	}
	defer listing.Close() //nolint:errcheck // only read
	names, _ := listing.Readdirnames(0)
	return int64(len(names))
}
