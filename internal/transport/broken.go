package transport

import (
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

// Broken stands in for a transport that could not be opened, so that each peer is told why.
type Broken struct {
	Named string
	Cause error
}

// Name implements Transport.
func (b Broken) Name() string { return b.Named }

// Screen implements Screener.
func (b Broken) Screen(socketdir.Dir, bool) error { return b.Cause }
