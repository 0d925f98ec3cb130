package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// conditionsPeriod is how long a peer's NIC may go on reaching a region whose conditions have failed.
const conditionsPeriod = 100 * time.Millisecond

// WatchConditions is called once a region has conditions. They are checked on every access but that of a peer's NIC,
// which runs no code here. So an agent with NICs checks them by a timer too, and closes the shares that have keys.
func (a *Agent) WatchConditions() {
	if !a.regTable.HasNICs() || !a.watchingConditions.CompareAndSwap(false, true) {
		return
	}
	a.spawn(func() {
		for clock.Sleep(a.ctx, conditionsPeriod) {
			a.mu.Lock()
			shares := slices.Collect(maps.Values(a.sharesByID))
			a.mu.Unlock()
			for _, s := range shares {
				if s.descriptor.Keys != nil {
					s.closeIfConditionsFail()
				}
			}
		}
	})
}

func (s *Share) closeIfConditionsFail() {
	for _, r := range s.list.Regions() {
		if err := r.CheckConditions(); err != nil {
			s.agent.config.Logger.Warn("a share has been closed", "cause", err)
			s.Close()
			return
		}
	}
}
