package kernelring

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Status is a ferry_status.
type Status uint8

// The statuses that a kernel can get.
const (
	OK        Status = 0
	Pending   Status = 1
	Closed    Status = 2
	Range     Status = 3
	Denied    Status = 4
	NotFound  Status = 5
	Revoked   Status = 7
	PeerLost  Status = 8
	Active    Status = 9
	Limit     Status = 10
	BadHandle Status = 13
	Invalid   Status = 14
	Failed    Status = 15
)

// The kinds of error that only commands have.
var (
	ErrBadHandle = errors.New("bad handle")
	ErrInvalid   = errors.New("invalid command")
)

// statuses is in libferry's order of precedence.
var statuses = []struct {
	kind   error
	status Status
}{
	{ErrBadHandle, BadHandle},
	{ErrInvalid, Invalid},
	{errs.ErrPeerLost, PeerLost},
	{errs.ErrRevoked, Revoked},
	{errs.ErrDenied, Denied},
	{errs.ErrClosed, Closed},
	{errs.ErrRange, Range},
	{errs.ErrNotFound, NotFound},
	{errs.ErrActive, Active},
	{errs.ErrLimit, Limit},
}

// StatusOf returns what a kernel is told of an error, or of nil.
func StatusOf(err error) Status {
	if err == nil {
		return OK
	}
	for _, s := range statuses {
		if errors.Is(err, s.kind) {
			return s.status
		}
	}
	return Failed
}
