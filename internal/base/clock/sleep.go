package clock

import (
	"context"
	"time"
)

// Sleep waits for d or until ctx ends, and reports whether ctx is still good.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
