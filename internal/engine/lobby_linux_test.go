package engine

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestSilentCallersNearTheDescriptorLimitAreTurnedOut(t *testing.T) {
	if !InChild(t, (*exec.Cmd).Run) {
		return
	}
	const callers = 8
	owner := newLimitedAgent(t, func(*Limits) {})
	owner.strangers.mu.Lock()
	owner.strangers.stay = 0
	owner.strangers.mu.Unlock()
	// Both ends of each call are in this process.
	limit := uint64(len(Must(os.ReadDir("/proc/self/fd"))) + 2*callers + 8)
	Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}))
	var hangUps []<-chan error
	for range callers + 2 {
		_, greeted, hungUp := call(t, owner)
		Check(t, Await(t, greeted, "a greeting"))
		hangUps = append(hangUps, hungUp)
	}
	Check(t, Await(t, hangUps[0], "the oldest caller to be turned out"))
}
