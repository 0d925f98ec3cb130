//go:build !linux

package shm

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/transport"
)

var errUnsupported = errors.New("shared-memory rings need Linux")

// Listen fails on this system.
func (Transport) Listen(transport.Setup) (transport.Listener, error) { return nil, errUnsupported }

// Dial fails on this system.
func (Transport) Dial(context.Context, transport.Setup, string) (*transport.Link, error) {
	return nil, errUnsupported
}
