package mapref

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// A Range is the addresses of what a server has offered, in its own process.
type Range struct{ Start, Size uint64 }

func (r Range) overlaps(other Range) bool {
	return r.Size > 0 && other.Size > 0 && (r.Start-other.Start < other.Size || other.Start-r.Start < r.Size)
}

// A withdrawal is a server's wait for its last holder.
type withdrawal struct {
	memory   Range
	began    time.Duration // on the clock
	released func()
}

// These are under mu.
var (
	withdrawals = make(map[*Server]withdrawal)
	holderLeft  = make(chan struct{}) // closed and replaced whenever one of their holders has
)

// Withdraw grants no more references, and asks for those that are held. It waits for no holder. If there are any it
// returns true, and released is called on another goroutine once the last has closed its reference. Call it once.
func (s *Server) Withdraw(memory Range, released func()) (held bool) {
	mu.Lock()
	closed := s.listener.remove(s)
	for conn := range s.holders {
		_ = conn.CloseWrite()
	}
	held = len(s.holders) > 0
	if held {
		withdrawals[s] = withdrawal{memory, clock.Now(), released}
	}
	mu.Unlock()
	if closed {
		s.listener.accepting.Wait()
	}
	return held
}

// AwaitReleased waits until no withdrawn server of memory in the range has a holder, and reports whether that is so. It
// may be given a context that has ended.
func AwaitReleased(ctx context.Context, memory Range) bool {
	for {
		mu.Lock()
		held, left := false, holderLeft
		for _, w := range withdrawals {
			held = held || w.memory.overlaps(memory)
		}
		mu.Unlock()
		if !held {
			return true
		}
		select {
		case <-left:
		case <-ctx.Done():
			return false
		}
	}
}

// AwaitRunning waits for the holders of every server that has been withdrawn since a time on [clock.Now], and reports
// whether they have all closed their references. It gives a process up once that has ignored any withdrawal for the
// timeout, so a frozen one is waited for once, however many calls there are.
func AwaitRunning(since, timeout time.Duration) bool {
	for until := clock.Now(); ; {
		deadline, held, left := deadlineOf(since, until, timeout)
		wait := deadline - clock.Now()
		if !held || wait <= 0 {
			return !held
		}
		select {
		case <-left:
		case <-time.After(wait):
		}
	}
}

// deadlineOf returns when the last of the processes that hold what was withdrawn between two times will be given up.
func deadlineOf(since, until, timeout time.Duration) (deadline time.Duration, held bool, left <-chan struct{}) {
	mu.Lock()
	defer mu.Unlock()
	earliest, awaited := make(map[uint64]time.Duration), make(map[uint64]bool)
	for s, w := range withdrawals {
		for _, process := range s.holders {
			if began, known := earliest[process]; !known || w.began < began {
				earliest[process] = w.began
			}
			if w.began >= since && w.began <= until {
				awaited[process] = true
			}
		}
	}
	for process := range awaited {
		deadline = max(deadline, earliest[process]+timeout)
	}
	return deadline, len(awaited) > 0, holderLeft
}
