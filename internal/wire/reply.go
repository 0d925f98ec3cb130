package wire

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Status is the outcome of a request.
type Status uint32

// The statuses without a kind of error. The others are the indices of statusKinds.
const (
	StatusOK Status = iota
	StatusFailed
	// StatusNoRoom answers a request in an unreserved slot for which the receiver has no memory. It has had no effect.
	StatusNoRoom Status = 9
)

var statusKinds = [...]error{2: errs.ErrRevoked, 3: errs.ErrDenied, 4: errs.ErrRange, 5: errs.ErrNotFound, 6: errs.ErrLimit, 7: errs.ErrBusy, 8: ErrUnmapped}

// EncodeFailure returns the status and the text that stand for err.
func EncodeFailure(err error) (Status, string) {
	status, detail := StatusFailed, err.Error()
	for i, kind := range statusKinds {
		if kind != nil && errors.Is(err, kind) {
			status, detail = Status(i), strings.TrimPrefix(detail, kind.Error()+": ")
			break
		}
	}
	return status, detail[:min(len(detail), MaxDetail)]
}

// ParseFailure undoes EncodeFailure. The text is quoted, because a peer wrote it.
func ParseFailure(status Status, detail string) error {
	cause := fmt.Errorf("the peer says %q", detail[:min(len(detail), MaxDetail)])
	if int(status) < len(statusKinds) && statusKinds[status] != nil {
		return errs.New(statusKinds[status], "%w", cause)
	}
	return cause
}

// A Descriptor is the answer to OpOpen.
type Descriptor struct {
	ID                         uint64 // random, so that knowing it is the right to use the share
	Size                       int64
	Readable, Writable, Staged bool
	Objects                    bool // it is written by OpDelegate, not OpWrite
	// An owner that has NICs gives Keys, or else says why not.
	Keys    *Keys
	Unkeyed string
	// A share that opts in to mapping is Mappable, or else says why not.
	Mappable Mappable
	Unmapped string
	// Exposed is the size of the layout that a share of exposed regions has in place of Keys, or else zero. It follows
	// that of Mappable.
	Exposed int64
	// Pulls says that the owner's NICs can fill the share, by reading a writer's exposed regions.
	Pulls bool
}

const descriptorSize = 18

// Append encodes the share descriptor.
func (d Descriptor) Append(b []byte) []byte {
	b = le.AppendUint64(le.AppendUint64(b, d.ID), uint64(d.Size))
	b = appendFlags(b, d.Readable, d.Writable, d.Staged, d.Objects, d.Keys != nil, d.Unkeyed != "",
		d.Mappable.LayoutSize > 0, d.Unmapped != "")
	b = appendFlags(b, d.Exposed > 0, d.Pulls)
	if d.Mappable.LayoutSize > 0 {
		b = d.Mappable.append(b)
	} else {
		b = appendReason(b, d.Unmapped)
	}
	if d.Exposed > 0 {
		b = le.AppendUint32(b, uint32(d.Exposed))
	}
	if d.Keys != nil {
		return d.Keys.append(b)
	}
	return appendReason(b, d.Unkeyed)
}

const maxReasonSize = 2 + MaxDetail

func appendReason(b []byte, reason string) []byte {
	if detail := reason[:min(len(reason), MaxDetail)]; detail != "" {
		b = append(le.AppendUint16(b, uint16(len(detail))), detail...)
	}
	return b
}

func parseReason(b []byte) (reason string, rest []byte, err error) {
	if len(b) < 2 || int(le.Uint16(b)) > min(len(b)-2, MaxDetail) {
		return "", nil, Violation("a share descriptor's text is cut short")
	}
	end := 2 + le.Uint16(b)
	return string(b[2:end]), b[end:], nil
}

func appendFlags(b []byte, bits ...bool) []byte {
	var flags byte
	for i, set := range bits {
		if set {
			flags |= 1 << i
		}
	}
	return append(b, flags)
}

// ParseDescriptor decodes a share descriptor. It ignores what follows, which leaves room to say more.
func ParseDescriptor(b []byte) (d Descriptor, err error) {
	if len(b) < descriptorSize || le.Uint64(b[8:]) > math.MaxInt64 {
		return Descriptor{}, Violation("a malformed share descriptor")
	}
	flags, rest := le.Uint16(b[16:]), b[descriptorSize:]
	d = Descriptor{
		ID: le.Uint64(b), Size: int64(le.Uint64(b[8:])),
		Readable: flags&1 != 0, Writable: flags&2 != 0, Staged: flags&4 != 0, Objects: flags&8 != 0, Pulls: flags&512 != 0,
	}
	if flags&64 != 0 {
		d.Mappable, rest, err = parseMappable(rest, d.Size)
	} else if flags&128 != 0 {
		d.Unmapped, rest, err = parseReason(rest)
	}
	if err == nil && flags&256 != 0 {
		d.Exposed, rest, err = parseExposedSize(rest, d.Size+d.Mappable.LayoutSize, MaxExposedLayout)
	}
	switch {
	case err != nil:
	case flags&16 != 0:
		d.Keys, err = parseKeys(rest, d.Size)
	case flags&32 != 0:
		d.Unkeyed, _, err = parseReason(rest)
	}
	return d, err
}
