//go:build !linux

package file

import (
	"errors"

	"golang.org/x/sys/unix"
)

func deviceSize(int) (int64, error) { return 0, errors.New("block devices need Linux") }

func allocate(int, int64) error { return errors.ErrUnsupported }

func (h *handle) setUpDirect(_ string, _ *unix.Stat_t, _ int, wanted bool) error {
	if wanted {
		h.recordNoDirect(errors.New("it needs Linux"))
	}
	return nil
}
