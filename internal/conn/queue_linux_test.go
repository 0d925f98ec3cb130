package conn

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestSilentConnectionsNearTheDescriptorLimitAreEvicted(t *testing.T) {
	if !InChild(t, (*exec.Cmd).Run) {
		return
	}
	const connections = 8
	owner := newManager(t, nil)
	owner.unauthenticated.mu.Lock()
	owner.unauthenticated.grace = 0
	owner.unauthenticated.mu.Unlock()
	// Both ends of each connection are in this process.
	limit := uint64(len(Must(os.ReadDir("/proc/self/fd"))) + 2*connections + 8)
	Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}))
	var hangUps []<-chan error
	for range connections + 2 {
		_, greeted, hungUp := dialSilently(t, owner)
		Check(t, Await(t, greeted, "a greeting"))
		hangUps = append(hangUps, hungUp)
	}
	Check(t, Await(t, hangUps[0], "the oldest connection to be evicted"))
}
