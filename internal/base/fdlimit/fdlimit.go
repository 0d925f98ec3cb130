// Package fdlimit admits peers only while the process has file descriptors for them. Without it, many half-made links
// would take every descriptor, and none could be finished.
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
	// margin is left for the rest of the program, and half of it for the connections that are being refused.
	margin = 32
	// So many connections are accepted even near the limit, since they may be the ones that links are waiting for.
	minPending = 8
	// Counting descriptors takes time in their number, so it is given one part of the time in this many.
	countShare = 20
)

// pending counts the accepted connections that have no reservation. Each soon gets one, joins a link or is closed.
var pending atomic.Int64

var process struct {
	sync.Mutex
	open      int64 // at the latest count, without the pending connections
	countedAt time.Duration
	countTook time.Duration
	linked    int64 // reservations that have ended since that count
	reserved  int64 // those that have not
}

// evictable are the pending connections that have yet to finish their handshakes.
var evictable = struct {
	sync.Mutex
	conns map[*Conn]grace
}{conns: make(map[*Conn]grace)}

type grace struct {
	until time.Duration
	evict func()
}

// A Conn is a connection that has been accepted.
type Conn struct{ reserved bool }

// Accepted counts a pending connection, until its Done.
func Accepted() *Conn {
	pending.Add(1)
	return new(Conn)
}

// SetGrace gives the connection so long to take its next step. After that, evict is called if it keeps others from being
// accepted.
func (c *Conn) SetGrace(period time.Duration, evict func()) {
	evictable.Lock()
	defer evictable.Unlock()
	evictable.conns[c] = grace{clock.Now() + period, evict}
}

func (c *Conn) forget() {
	evictable.Lock()
	defer evictable.Unlock()
	delete(evictable.conns, c)
}

// evictOne evicts the connection that is most overdue, whichever agent it is for.
func evictOne() {
	evictable.Lock()
	defer evictable.Unlock()
	var worst *Conn
	due := clock.Now()
	for c, s := range evictable.conns {
		if s.until < due {
			worst, due = c, s.until
		}
	}
	if worst != nil {
		evictable.conns[worst].evict()
		delete(evictable.conns, worst)
	}
}

// Reserve sets descriptors aside for the connection's link. It is ErrLimit if there are too few, or ErrBusy if that will be
// known only once other links have been made.
func (c *Conn) Reserve() error {
	process.Lock()
	defer process.Unlock()
	room, limit := room()
	switch uncounted := process.linked + process.reserved; {
	case room >= (uncounted+1)*perLink+margin:
		c.reserve()
		return nil
	case room >= perLink+margin:
		return errs.New(errs.ErrBusy, "the agent's last file descriptors are set aside for peers that are connecting")
	default:
		return errs.New(errs.ErrLimit, "the agent's process is near its limit of %d open files (ulimit -n)", limit)
	}
}

// HasRoom reports whether the process can spare a descriptor for a connection that it could do without.
func HasRoom() bool {
	process.Lock()
	defer process.Unlock()
	room, _ := room()
	return room >= (process.linked+process.reserved+1)*perLink+margin
}

// Replace is Reserve for a link that takes the place of another, and so of its descriptors.
func (c *Conn) Replace() {
	process.Lock()
	defer process.Unlock()
	c.reserve()
}

func (c *Conn) reserve() {
	c.forget()
	c.reserved = true
	process.reserved++
	pending.Add(-1)
}

// Done follows the connection's refusal, or the end of its set-up.
func (c *Conn) Done() {
	if !c.reserved {
		c.forget()
		pending.Add(-1)
		return
	}
	process.Lock()
	defer process.Unlock()
	process.reserved--
	process.linked++
}

// AwaitRoom returns once another connection may be accepted, or ctx ends. Dialers wait in the kernel's backlog meanwhile.
func AwaitRoom(ctx context.Context) {
	for NearLimit() && ctx.Err() == nil {
		evictOne()
		clock.Sleep(ctx, time.Millisecond)
	}
}

// NearLimit reports whether no connection may be accepted until a pending one is done.
func NearLimit() bool {
	if pending.Load() < minPending {
		return false
	}
	process.Lock()
	defer process.Unlock()
	room, _ := room()
	return room < (process.linked+process.reserved)*perLink+pending.Load()+margin/2
}

// room returns how many descriptors were free at the latest count. The caller holds the lock.
func room() (free, limit int64) {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return math.MaxInt32, math.MaxInt32
	}
	limit = int64(min(files.Cur, math.MaxInt32))
	if began := clock.Now(); began-process.countedAt >= min(countShare*process.countTook, time.Second) {
		before := pending.Load()
		open := count(limit)
		process.open, process.linked = open-max(before, pending.Load()), 0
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
