package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// maxText leaves room for a rank's own words once they are quoted.
const maxText = 5 * wire.MaxDetail

// kinds cross the wire by their text. context.Canceled stays behind, since a caller would take it for its own.
var kinds = slices.Concat(errs.Kinds, []error{errs.ErrProtocol, errs.ErrBusy, context.DeadlineExceeded})

// A failure is an error in the form that crosses the wire.
type failure struct {
	Text  string   `json:"text"`
	Kinds []string `json:"kinds,omitempty"`
	Rank  *int     `json:"rank,omitempty"` // in an outcome, the rank whose step failed
}

func failureOf(err error, limit int) *failure {
	f := &failure{Text: clip(err.Error(), limit)}
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			f.Kinds = append(f.Kinds, kind.Error())
		}
	}
	return f
}

func (f *failure) Error() string { return plain(f.Text) }

func (f *failure) Is(kind error) bool {
	return slices.Contains(kinds, kind) && slices.Contains(f.Kinds, kind.Error())
}

// asOutcome is the outcome for a rank that has reported f. Its text is quoted,
// so that it cannot pass for rank 0's.
func (f *failure) asOutcome(rank int) *failure {
	outcome := failureOf(f, 0)
	outcome.Text, outcome.Rank = fmt.Sprintf("rank %d failed: %q", rank, clip(f.Text, wire.MaxDetail)), &rank
	return outcome
}

// timeout is both kinds: time has run out, and for want of a peer.
func timeout(format string, args ...any) *failure {
	return &failure{
		Text:  "timed out: " + fmt.Sprintf(format, args...),
		Kinds: []string{context.DeadlineExceeded.Error(), errs.ErrPeerLost.Error()},
	}
}

func clip(text string, limit int) string { return text[:min(len(text), limit)] }

// plain bounds what another rank wrote, and quotes it if a terminal might obey it.
func plain(text string) string {
	text = strings.ToValidUTF8(clip(text, maxText), "")
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
