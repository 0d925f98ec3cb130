package group

import (
	"cmp"
	"log/slog"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
)

// A PinPolicy says what becomes of an unregistered buffer: a slice of over 32
// KiB that lies in no open region, in a call that may use an RDMA NIC. Each
// call that sends from one pays for a copy, or for registering it with the NIC.
type PinPolicy uint8

// The policies.
const (
	// AllowUnregistered registers it for that call if it has 1 MiB or more, and
	// otherwise copies it.
	AllowUnregistered PinPolicy = iota
	// LogUnregistered does the same, and logs its address, length and access once, for up to 1,024 buffers. It
	// logs to Agent.Logger, or else to slog's default.
	LogUnregistered
	// RefuseUnregistered fails the call with [ferry.ErrDenied], before it has sent or matched anything.
	RefuseUnregistered
)

// PinStats says how one rank's messages of over 32 KiB were sent over RDMA
// NICs, those of collectives included.
type PinStats struct {
	// Hits and Misses count the times that a region was already registered with
	// the NIC, and was not. Evictions counts those that were deregistered to make
	// room.
	Hits, Misses, Evictions int64
	// Implicit counts the unregistered buffers that were registered for one call.
	Implicit int64
	// InPlace is the bytes that were sent zero-copy, and Staged those that were
	// copied through the ring.
	InPlace, Staged int64
}

// PinStats returns the totals since [Join], which all groups that stem from it
// share. Without RDMA NICs they are zero.
func (g *Group) PinStats() PinStats {
	c := g.world.matcher.RegCounts()
	return PinStats{Hits: c.Hits, Misses: c.Misses, Evictions: c.Evictions, Implicit: c.Implicit, InPlace: c.ZeroCopy, Staged: c.Copied}
}

var defaultCacheBounds = reg.Bounds{Entries: 1024, Bytes: 64 << 30}

func (c *Config) regConfig() (tagged.RegConfig, error) {
	if c.Unregistered > RefuseUnregistered {
		return tagged.RegConfig{}, errs.New(errs.ErrRange, "Config.Unregistered is %d, which is no policy", c.Unregistered)
	}
	logger := slog.New(slog.DiscardHandler)
	if c.Unregistered == LogUnregistered {
		logger = slog.Default()
	}
	return tagged.RegConfig{
		Policy: tagged.Policy(c.Unregistered), Bounds: cmp.Or(c.cacheBounds, defaultCacheBounds), Logger: cmp.Or(c.Agent.Logger, logger),
	}, nil
}
