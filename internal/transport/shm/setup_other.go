//go:build !linux

package shm

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

// Screen refuses on this system.
func (Transport) Screen(socketdir.Dir, bool) error {
	return errors.New("shared-memory rings need Linux")
}
