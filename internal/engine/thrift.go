package engine

import "github.com/ferry-xfer/ferry/internal/base/spin"

// bulkyFrom is how many bytes a lane moves between two waits for the second to count as part of a large transfer.
const bulkyFrom = 32 << 10

// spinPolicy is what a lane knows of whether spinning on it pays.
type spinPolicy struct {
	spins spin.History
	// These are the driver's.
	movedAtWait int
	afterBulk   bool
}

// spinFor is the background's Spin. Waiting for the next small request is a bet that costs the owner a core, so it is
// judged apart from waiting for the rest of a transfer, and more strictly.
func (l *lane) spinFor(spinner *spin.Spinner) bool {
	if l.moved != l.movedAtWait {
		l.afterBulk, l.movedAtWait = l.moved-l.movedAtWait >= bulkyFrom, l.moved
	}
	spinner.Speculative = l.served && !l.afterBulk && l.unansweredBulk|l.posted == 0
	return spinner.Spin()
}
