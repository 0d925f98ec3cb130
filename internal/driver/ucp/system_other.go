//go:build !linux

package ucp

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// UCX runs only on Linux, so Open fails before any of these is called.

func tcpSockets() ([]socket, error)   { return nil, errors.ErrUnsupported }
func replace(socket) error            { return errors.ErrUnsupported }
func populate(nic.Memory, bool) error { return errors.ErrUnsupported }
