package collective

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// branchSize returns how many positions agree through one leader. The leaders
// use recursive doubling, which takes the fewest steps, but needs a power of
// two of them and sends more messages than a tree does.
func branchSize(ranks, hosts int, oversubscribed bool) int {
	most := ranks
	if oversubscribed {
		most = 1
	} else if hosts > 1 {
		most = hosts
	}
	for branch := 1; ; branch *= 2 {
		if leaders := divideUp(ranks, branch); leaders <= most && bits.OnesCount(uint(leaders)) == 1 {
			return branch
		}
	}
}

// agree checks that all ranks have the same signature, and that none refuses.
//
// A small operation is carried out on the way. Each rank puts its data at an offset in a buffer of zeros,
// and the result is the reduction of those buffers. It lies in the scratch space, and is nil if the
// operation is too large.
func (t *Team) agree(s *signature, refusal error, data []byte, offset int) (result []byte, err error) {
	ours, err := t.agreeMessage(s, refusal, data, offset)
	if err != nil || s.size > t.small {
		return nil, err
	}
	return ours.payload(), nil
}

// agreeMessage is agree, but returns the whole final message.
func (t *Team) agreeMessage(s *signature, refusal error, data []byte, offset int) (message, error) {
	if err := s.check(t.size); err != nil {
		refusal = err
	}
	ours := s.encode(t.blank(0))
	if refusal == nil && s.size <= t.small {
		ours = ours[:len(ours)+s.size]
		if len(data) < s.size {
			clear(ours.payload())
		}
		refusal = memcopy.One(ours.payload()[offset:], data)
	}
	if refusal != nil {
		refusal = fmt.Errorf("rank %d: %w", t.rank, refusal)
		return t.mergeAll(s, ours.setError(refused, refusal), refusal)
	}
	return t.mergeAll(s, ours, nil)
}

// blank returns a header's worth of a request set's scratch space, with room
// for any message.
func (t *Team) blank(index int) message {
	return t.sets[index].scratch[: headerSize : headerSize+smallSize]
}

// mergeAll merges all ranks' messages: up each branch, among the leaders, and
// down again.
func (t *Team) mergeAll(s *signature, ours message, refusal error) (message, error) {
	rs := &t.sets[0]
	distance := 1
	for ; distance < t.branch && t.position&distance == 0; distance *= 2 {
		if t.position+distance < t.size {
			theirs := rs.receiveAndWait(t.ranks[t.position+distance], t.blank(1).whole(), compactSize)
			ours = t.merge(s, ours, theirs, distance)
		}
	}
	if distance < t.branch {
		parent := t.ranks[t.position-distance]
		rs.send(parent, ours)
		final := message(rs.receiveAndWait(parent, t.blank(1).whole(), compactSize))
		if rs.hasHeader(parent, final) && final.outcome() == agreed && len(final) != len(ours) {
			rs.err = wrongSize(parent, len(final), len(ours))
		}
		ours = final
	} else {
		for across := t.branch; across < t.size; across *= 2 {
			theirs := rs.sendReceive(t.ranks[t.position^across], ours, t.blank(1).whole(), compactSize)
			ours = t.merge(s, ours, theirs, across)
		}
	}
	for distance /= 2; distance > 0; distance /= 2 {
		if t.position+distance < t.size {
			rs.send(t.ranks[t.position+distance], ours)
		}
	}
	if err := rs.wait(); err != nil {
		return nil, err
	}
	if ours.outcome() != agreed {
		return nil, ours.err(refusal)
	}
	return ours, nil
}

// merge adds the message of the neighbouring range of positions. Both sides
// compute the same bytes.
func (t *Team) merge(s *signature, ours, theirs message, distance int) message {
	rs, peer := &t.sets[0], t.ranks[t.position^distance]
	if !rs.hasHeader(peer, theirs) {
		return ours
	}
	left, right := ours, theirs
	if t.position&distance != 0 {
		left, right = right, left
	}
	switch {
	case right.outcome() > left.outcome():
		return append(ours[:0], right...)
	case left.outcome() != agreed:
		return append(ours[:0], left...)
	case !sameSignature(left, right):
		first := t.position &^ (2*distance - 1)
		return ours.setError(mismatched, mismatch(t.ranks[first], left.signature(), t.ranks[first+distance], right.signature()))
	case len(left) != len(right):
		rs.err = wrongSize(peer, len(theirs), len(ours))
	case s.operation.reduces():
		reduce.Combine(s.typ, s.op, ours.payload(), left.payload(), right.payload())
	default:
		reduce.Combine(reduce.Uint8, reduce.Sum, ours.payload(), left.payload(), right.payload())
	}
	if !ours.isCompact() {
		ours.setBalance(left.balance() + right.balance())
	}
	return ours
}

// hasHeader reports whether a message has come, with the whole of its header.
// If not, the set has an error.
func (rs *requestSet) hasHeader(peer int, m message) bool {
	if rs.err == nil && len(m) < m.headerSize() {
		rs.err = wrongSize(peer, len(m), m.headerSize())
	}
	return rs.err == nil
}

// Refuse stands in for any operation that this rank cannot take part in. All ranks get the cause, as for a bad
// argument.
func (t *Team) Refuse(cause error) error {
	_, err := t.agree(&signature{operation: barrier, typ: reduce.Uint8}, cause, nil, 0)
	return err
}

// Barrier returns once every rank has called it.
func (t *Team) Barrier() error {
	_, err := t.agree(&signature{operation: barrier, typ: reduce.Uint8}, nil, nil, 0)
	return err
}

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
func (m message) payload() []byte { return m[m.headerSize():] }
func (m message) whole() message  { return m[:cap(m)] }

// setError overwrites the message with an error, whose text is cut to fit.
func (m message) setError(outcome byte, err error) message {
	m = m.whole()
	clear(m[:compactSize])
	m[0] = outcome
	m[1] = byte(slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }))
	return m[:compactSize+copy(m.payload(), err.Error())]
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
	if err == nil {
		return true
	}
	_, ok := errors.AsType[*agreedError](err)
	return ok
}

func mismatch(rank int, asked any, other int, otherAsked any) error {
	return fmt.Errorf("%w: rank %d asked for %v, but rank %d for %v", ErrMismatch, rank, asked, other, otherAsked)
}
