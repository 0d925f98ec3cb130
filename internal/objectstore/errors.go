package objectstore

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// The causes that callers act on, or find out for themselves.
var (
	ErrNoObject = errs.New(errs.ErrNotFound, "there is no such object")
	ErrReplaced = errs.New(errs.ErrRevoked, "the object has been replaced since it was opened or first read")
	ErrArchived = errs.New(errs.ErrDenied, "the object is archived, and must be restored first")
	// ErrNoBucket and ErrCredentials are causes that any other request would meet too.
	ErrNoBucket    = errs.New(errs.ErrNotFound, "there is no such bucket")
	ErrCredentials = errs.New(errs.ErrDenied, "wrong credentials")
	// ErrDamaged is an upload that did not match its checksum.
	ErrDamaged = errors.New("the bytes were damaged on their way to the store, or changed while they were being sent")
	// ErrLacking is the kind of [Lacking].
	ErrLacking = errors.New("the store's response lacks a field")
)

// Lacking returns the error for a response without a field that it must have.
func Lacking(field string) error {
	return errs.New(ErrLacking, "the store's response has no %s", field)
}

// RefusesEverything reports whether any other request would have met the same error, which has been explained.
func RefusesEverything(err error) bool {
	return errors.Is(err, ErrCredentials) || errors.Is(err, ErrNoBucket)
}
