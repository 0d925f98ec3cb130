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

// A message of the round of agreement speaks for a run of positions. While they agree, it holds their
// signature and their combined payload. Otherwise it holds a kind of error and its text.
type message []byte

// The verdicts. A greater one prevails, since a bad argument may well be the cause of a mismatch.
const (
	agreed byte = iota
	mismatched
	refused
)

// kinds are the errors that errors.Is still finds on another rank.
var kinds = append([]error{ErrMismatch}, errs.Kinds...)

func (m message) verdict() byte   { return m[0] }
func (m message) payload() []byte { return m[headerSize:] }
func (m message) whole() message  { return m[:cap(m)] }

// object overwrites the message with an error, whose text is cut to fit.
func (m message) object(verdict byte, err error) message {
	m = m.whole()
	clear(m[:headerSize])
	m[0] = verdict
	m[1] = byte(slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }))
	return m[:headerSize+copy(m.payload(), err.Error())]
}

// objection is the error that a message stands for. Where it is this rank's own, it keeps its causes.
func (m message) objection(own error) error {
	if own != nil && own.Error() == string(m.payload()) {
		return &objection{plain(own.Error()), own}
	}
	o := &objection{text: plain(string(m.payload()))}
	if int(m[1]) < len(kinds) {
		o.cause = kinds[m[1]]
	}
	return o
}

func plain(text string) string { return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ") }

// An objection is an error that all ranks have learnt of together.
type objection struct {
	text  string
	cause error
}

func (o *objection) Error() string { return o.text }
func (o *objection) Unwrap() error { return o.cause }

// Clean reports whether err, returned by a Team, left every rank in step, so that the group stays usable.
// A mismatch, a bad argument and a refusal do, and so does success.
func Clean(err error) bool {
	_, clean := errors.AsType[*objection](err)
	return clean || err == nil
}

func mismatch(rank int, asked any, other int, otherAsked any) error {
	return fmt.Errorf("%w: rank %d asked for %v, but rank %d for %v", ErrMismatch, rank, asked, other, otherAsked)
}
