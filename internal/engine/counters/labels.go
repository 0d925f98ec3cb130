package counters

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// An Operation is what a transfer or a peer's request does.
type Operation string

// The operations. Read and Write are named from the side that starts them.
const (
	Read   Operation = "read"
	Write  Operation = "write"
	Notify Operation = "notify"
	Copy   Operation = "copy" // with no peer
	Open   Operation = "open"
)

// A Key says what was done, and by which path. Paths are named by transports and stores, never by a peer, and
// region.CapabilitiesOf bounds the stores' paths, so there are few keys.
type Key struct {
	Path      string
	Operation Operation
}

// Kinds lists the kinds of error, in the order in which they are tried. A lost peer is first, since its
// error wraps whatever broke the link.
var Kinds = [...]struct {
	Name  string
	match error
}{
	{"peer_lost", errs.ErrPeerLost},
	{"revoked", errs.ErrRevoked},
	{"closed", errs.ErrClosed},
	{"denied", errs.ErrDenied},
	{"not_found", errs.ErrNotFound},
	{"range", errs.ErrRange},
	{"limit", errs.ErrLimit},
	{"canceled", context.Canceled},
	{"deadline", context.DeadlineExceeded},
	{"other", nil},
}

// Errors has a count for each of Kinds.
type Errors [len(Kinds)]uint64

// Total returns the count of all kinds.
func (e *Errors) Total() (total uint64) {
	for _, n := range e {
		total += n
	}
	return total
}

func kindOf(err error) int {
	const other = len(Kinds) - 1
	for i, kind := range Kinds[:other] {
		if errors.Is(err, kind.match) {
			return i
		}
	}
	return other
}
