package ferry

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// The kinds of error, for [errors.Is]. Each error also names the operation, the peer or store, and the
// cause. An operation that its context ends gives an error that matches the context's. Some errors, such as
// a malformed name or a full disk, are of none of these kinds.
var (
	// ErrClosed means that this process has closed something that the operation needs, such as the agent,
	// a region, a peer or the request.
	ErrClosed = errs.ErrClosed
	// ErrRange means a range, index, size or duration that is out of bounds, or lists that cannot be
	// used together.
	ErrRange = errs.ErrRange
	// ErrDenied means a bad or stale credential, or access that was not given.
	ErrDenied = errs.ErrDenied
	// ErrNotFound means that no share, agent, file, object, bucket or device has that name.
	ErrNotFound = errs.ErrNotFound
	// ErrExists means that the name of a share, or one in a directory, is in use.
	ErrExists = errs.ErrExists
	// ErrRevoked means that the share has expired, that its owner has closed it, that the version of
	// an object that was being read has been replaced, or that another rank of a group has given up.
	ErrRevoked = errs.ErrRevoked
	// ErrPeerLost means that the peer cannot be reached, has gone silent or has closed its end, or that
	// the connection broke under the operation. In the last case the peer may live on: see [Peer.Done].
	ErrPeerLost = errs.ErrPeerLost
	// ErrActive means that a request was started while its previous transfer was still going, or a collective
	// while another was.
	ErrActive = errs.ErrActive
	// ErrLimit means input past a stated limit.
	ErrLimit = errs.ErrLimit
)

// failed names the operation that met err.
func failed(err error, operation string, args ...any) error {
	return fmt.Errorf("ferry: %s: %w", fmt.Sprintf(operation, args...), err)
}
