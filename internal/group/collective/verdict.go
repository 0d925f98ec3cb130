package collective

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// ErrMismatch means that ranks asked for different things.
var ErrMismatch = errors.New("ranks disagree")

// A message of the round of agreement covers a range of positions. While they
// agree, it holds their signature and their combined payload. Otherwise it
// holds a kind of error and its text.
type message []byte

// The outcomes. A greater one prevails, since a bad argument may well be the
// cause of a mismatch.
const (
	agreed byte = iota
	mismatched
	refused
)

// kinds are the errors that errors.Is still finds on another rank.
var kinds = append([]error{ErrMismatch}, errs.Kinds...)

func (m message) outcome() byte   { return m[0] }
func (m message) payload() []byte { return m[headerSize:] }
func (m message) whole() message  { return m[:cap(m)] }

// setError overwrites the message with an error, whose text is cut to fit.
func (m message) setError(outcome byte, err error) message {
	m = m.whole()
	clear(m[:headerSize])
	m[0] = outcome
	m[1] = byte(slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }))
	return m[:headerSize+copy(m.payload(), err.Error())]
}

// err returns the error that a message holds. If that is this rank's own, it
// keeps its causes.
func (m message) err(own error) error {
	if own != nil && own.Error() == string(m.payload()) {
		return &agreedError{plain(own.Error()), own}
	}
	o := &agreedError{text: plain(string(m.payload()))}
	if int(m[1]) < len(kinds) {
		o.cause = kinds[m[1]]
	}
	return o
}

func plain(text string) string { return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ") }

// An agreedError is one that all ranks have learnt of together.
type agreedError struct {
	text  string
	cause error
}

func (o *agreedError) Error() string { return o.text }
func (o *agreedError) Unwrap() error { return o.cause }

// Recoverable reports whether err, returned by a Team, left every rank in step, so that the group stays usable.
// A mismatch, a bad argument and a refusal do, and so does success.
func Recoverable(err error) bool {
	_, ok := errors.AsType[*agreedError](err)
	return ok || err == nil
}

func mismatch(rank int, asked any, other int, otherAsked any) error {
	return fmt.Errorf("%w: rank %d asked for %v, but rank %d for %v", ErrMismatch, rank, asked, other, otherAsked)
}
