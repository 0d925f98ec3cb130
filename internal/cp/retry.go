package cp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree/bucket"
)

// A retry is the whole copy again, which skips what is there and resumes what is partly there. These bound it.
const (
	maxRetries = 32
	// Retries in a row that get no further end at a count, or after a time if each is slow to fail.
	maxInARow, maxRowTime = 5, time.Minute
)

// isTransient reports whether a later attempt may not meet the error.
func isTransient(err error) bool {
	switch {
	case err == nil || errors.Is(err, errs.ErrProtocol):
		return false
	case errors.Is(err, ferry.ErrPeerLost) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ESTALE):
		return true
	}
	return errors.As(err, new(*net.OpError)) || bucket.IsTransient(err)
}

// attemptWithRetries makes attempts until there is no use in another.
func (c *Copier) attemptWithRetries(ctx context.Context, sources []location.Location) error {
	err := c.attempt(ctx, sources)
	inARow, rowStart := 0, time.Now()
	for range maxRetries {
		if c.advanced.Swap(false) {
			inARow, rowStart = 0, time.Now()
		}
		cause := err
		if cause == nil && len(c.postponed) > 0 {
			cause = c.postponed[0]
		}
		// If no source has been reached, its address is more likely to be wrong than to be down.
		if !isTransient(cause) || len(c.vias) == 0 || c.DryRun != nil || ctx.Err() != nil || inARow == maxInARow || time.Since(rowStart) > maxRowTime {
			break
		}
		pause := c.FirstPause << inARow
		c.Warn(fmt.Errorf("%w; trying again in %v", cause, pause))
		c.Finder.Disconnect()
		if !clock.Sleep(ctx, pause) {
			err = ctx.Err()
			break
		}
		inARow++
		err = c.retry(ctx, sources)
	}
	for _, failure := range c.postponed {
		c.Report(failure)
	}
	return err
}

func (c *Copier) retry(ctx context.Context, sources []location.Location) error {
	if err := c.dst.reconnect(ctx, c.Finder); err != nil {
		return fmt.Errorf("cannot write to %q: %w", c.dst.location, err)
	}
	// What has been copied will be skipped, and must not count twice.
	skipped := c.Skipped.Swap(-c.Copied.Load())
	defer func() { c.Skipped.Store(max(c.Skipped.Load(), skipped)) }()
	c.Omitted.Store(-c.Moved.Load())
	c.Listed.Store(0)
	c.Failed.Store(0)
	c.postponed = nil
	return c.attempt(ctx, sources)
}
