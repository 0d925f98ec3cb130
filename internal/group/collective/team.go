// Package collective holds the algorithms of MPI-style collectives, on bytes,
// over ordered point-to-point messages.
//
// Every operation starts with a round of agreement, whose messages take the
// same paths whatever the ranks asked for. A mismatch or a bad argument is thus
// an error on every rank, which changes no destination and leaves the team
// usable. Small payloads are piggybacked on that round and need no other.
//
// Ranks are sorted by (host, rank), and a rank's index in that order is its
// position. Every reduction, of any size, computes the binomial tree over the
// positions, ((0+1)+(2+3))+(4+5), so all give the same bits.
//
// Counts are in elements, one for each rank, with the parts packed end to end;
// nil means even parts. Lengths must fit exactly. A source and a destination
// may overlap in any way, and a source is changed only where they do.
package collective

import (
	"cmp"
	"slices"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// PointToPoint sends messages between the ranks of one group. Between two
// ranks, sends match receives in the order in which they were started. There
// are no tags, and no messages to oneself. All started requests progress while
// any one is waited for.
type PointToPoint interface {
	// Send may not complete until its receive has been started.
	Send(to int, b []byte) Request
	// Receive takes a message that may be shorter than b. A longer one is an error.
	Receive(from int, b []byte) Request
	// Combine receives a message of exactly len(dst) bytes and sets dst = with op
	// message, without buffering it whole. dst may be with.
	Combine(from int, dst, with []byte, t reduce.Type, op reduce.Op) Request
	// SendReceive is a Send and a Receive with one rank, and the Wait for both. No
	// other request is outstanding.
	SendReceive(peer int, out, in []byte) (int, error)
	// Wait is called exactly once for each request, in any order, and gives the
	// size of the message. After an error the team makes no more calls, and its
	// owner cancels what is outstanding.
	Wait(Request) (int, error)
}

// A Request names a send or a receive that has been started.
type Request int

// ScratchSize is the working memory that a team needs.
const ScratchSize = 4 << 20

const (
	// smallSize is the most payload that is piggybacked on the round of
	// agreement.
	smallSize = 8 << 10
	// leastPiece is the least part of an allreduce, for each rank, that makes
	// splitting it worthwhile.
	leastPiece = 4 << 10
	// segmentSize is what a pair of ranks works on at a time, so that what was just reduced is still in
	// cache when it is sent on. It is a multiple of 8, and at most half of ScratchSize.
	segmentSize = 1 << 20
)

// tuning holds the sizes above, so that tests can reach every algorithm with little data.
type tuning struct{ small, leastPiece, segment int }

// A Team is one rank's side of a group's collectives. It is not safe for concurrent use.
type Team struct {
	tuning
	rank, size int
	position   int
	ranks      []int // by position
	positions  []int // by rank
	hostStarts []int // the first position on each host, and then size
	branch     int   // how many positions agree through one leader

	sticky  sticky
	sets    [2]requestSet
	scratch []byte

	// Kept between operations only to save allocating them.
	dstParts, srcParts layout
	tree               tree
}

// New returns a rank's team. hosts[r] is the same number for ranks that share a
// host. oversubscribed says that some host has more ranks than cores. Both are
// the same on all ranks. scratch has ScratchSize bytes, and holds nothing
// between operations.
func New(p2p PointToPoint, rank int, hosts []int, oversubscribed bool, scratch []byte) *Team {
	size := len(hosts)
	t := &Team{
		tuning: tuning{smallSize, leastPiece, segmentSize},
		rank:   rank, size: size, ranks: make([]int, size), positions: make([]int, size),
		sticky: sticky{p2p: p2p}, scratch: slices.Clip(scratch),
		dstParts: make(layout, size+1), srcParts: make(layout, size+1),
	}
	for r := range size {
		t.ranks[r] = r
	}
	slices.SortStableFunc(t.ranks, func(a, b int) int { return cmp.Compare(hosts[a], hosts[b]) })
	for position, r := range t.ranks {
		t.positions[r] = position
		if position == 0 || hosts[r] != hosts[t.ranks[position-1]] {
			t.hostStarts = append(t.hostStarts, position)
		}
	}
	t.position = t.positions[rank]
	t.branch = branchSize(size, len(t.hostStarts), oversubscribed)
	t.hostStarts = append(t.hostStarts, size)

	for i := range t.sets {
		t.sets[i] = requestSet{sticky: &t.sticky, scratch: segmentOf(scratch, i, len(scratch)/2)}
	}
	return t
}

// rankAt returns the rank that is some positions further round the ring, or back if steps is negative.
func (t *Team) rankAt(steps int) int { return t.ranks[(t.position+steps+t.size)%t.size] }

// pieceSize is what one rank reduces of each segment. A set's scratch space has
// room for a piece from every rank.
func (t *Team) pieceSize() int { return min(t.segment/2, len(t.sets[0].scratch)/t.size) &^ 7 }
