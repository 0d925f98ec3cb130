// Package errs holds the kinds of error that callers test for with errors.Is.
package errs

import (
	"errors"
	"fmt"
	"strings"
)

// The root package exports these and documents them.
var (
	ErrClosed   = errors.New("closed")
	ErrRange    = errors.New("bad range")
	ErrDenied   = errors.New("denied")
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("already exists")
	ErrRevoked  = errors.New("revoked")
	ErrPeerLost = errors.New("peer lost")
	ErrActive   = errors.New("request is active")
	ErrLimit    = errors.New("over the limit")
)

// Kinds are all of those, in order of precedence. A lost peer is first, since its error wraps whatever broke the link.
var Kinds = []error{ErrPeerLost, ErrRevoked, ErrDenied, ErrClosed, ErrRange, ErrNotFound, ErrExists, ErrActive, ErrLimit}

// ErrProtocol marks a peer that broke the rules of the wire. It is dropped and not redialled.
var ErrProtocol = errors.New("protocol violation")

// ErrBusy marks an agent that has too many handshakes going on. A dialer tries again.
var ErrBusy = errors.New("busy")

// New returns an error of the given kind, followed by its cause. The format may use %w.
func New(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %w", kind, fmt.Errorf(format, args...))
}

// Also joins two errors on one line. The first may be nil. The second is left out if the first says it already.
func Also(first, second error) error {
	if first == nil {
		return second
	} else if second != nil && strings.Contains(first.Error(), second.Error()) {
		return first
	}
	return fmt.Errorf("%w; %w", first, second)
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error that a new link would not cure, and adds nothing to its text.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether err has the mark of [Permanent].
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

// A FieldError says which field of the agent's Config an error is about, so that a command can name whatever set it.
type FieldError struct {
	Field string
	error
}

// InField marks an error, and adds nothing to its text.
func InField(field string, err error) error { return &FieldError{field, err} }

func (e *FieldError) Unwrap() error { return e.error }

// A FileError says which file an error is about, so that a binding can give the path apart from the text.
type FileError struct {
	Path string
	error
}

// InFile marks an error, and adds nothing to its text.
func InFile(path string, err error) error { return &FileError{path, err} }

func (e *FileError) Unwrap() error { return e.error }
