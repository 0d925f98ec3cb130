package spin

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
)

// tightQuota is the least, in cores, that has room for a spinner beside the work. Go never lowers GOMAXPROCS below it.
const tightQuota = 2

var (
	// quota is the CPU time that the process's control group allows, in cores.
	quota = sync.OnceValue(func() float64 { return cgroup.Cores(os.DirFS("/")) })
	// frugal says that the quota is tight, so that time spent spinning is taken from the work.
	frugal atomic.Bool
)

// countProcessors takes a lock in the scheduler, so it runs only when the caller is about to park.
func countProcessors() {
	cores := quota()
	frugal.Store(cores < tightQuota)
	maxSpinners.Store(int32(min(float64(runtime.GOMAXPROCS(0)), max(cores, tightQuota))) - 1)
}
