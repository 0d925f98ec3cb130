package parallel

import (
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestEveryTaskRunsOnceWhetherOrNotAGoroutinePolls(t *testing.T) {
	const starters, each = 3, 2000
	var ran atomic.Int32
	var all sync.WaitGroup
	for range starters {
		all.Go(func() {
			for i := range each {
				done := make(chan struct{})
				Go(func() bool {
					ran.Add(1)
					close(done)
					return i%3 > 0
				})
				if i%5 == 0 {
					<-done
				}
			}
		})
	}
	all.Wait()
	Eventually(t, "every task", func() bool { return ran.Load() == starters*each })
	Eventually(t, "the polling to end", func() bool { return !standby.polling.Load() })
}

func TestATaskThatBlocksDelaysNoOther(t *testing.T) {
	const tasks = 10
	var begun atomic.Int32
	release := make(chan struct{})
	defer close(release)
	for range tasks {
		Go(func() bool {
			begun.Add(1)
			<-release
			return true
		})
	}
	Eventually(t, "every task to begin", func() bool { return begun.Load() == tasks })
}
