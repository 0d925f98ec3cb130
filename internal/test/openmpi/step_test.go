package openmpi

import (
	"fmt"
	"io"
)

// A step is one rank's part in a case. The rank fills a buffer from the file of inputs, makes the call, and
// appends dst to its results. Places, lengths and counts are in elements.
type step struct {
	call, element, op string
	root              int
	inPlace, even     bool
	input             int // where the buffer starts in the file, in bytes
	src, dst          span
	color, key        int
	srcCounts         []int // one for each rank, even where the call takes none
	dstCounts         []int
	actions           []action
}

type span struct{ at, length int }

func (s span) end() int { return s.at + s.length }

// An action is a part of an exchange of messages, or of the use of a window.
type action struct {
	verb   string
	peer   int
	target int // a tag, or a place in the peer's window
	local  span
}

// wildcard stands for any source or any tag.
const wildcard = -1

func (s *step) bufferLength() int { return max(s.src.end(), s.dst.end()) }

// write adds a line to a rank's plan. The interpreter in C reads it too.
func (s *step) write(plan io.Writer) {
	fmt.Fprintf(plan, "%s %s %s %d %t %t %d %d %d %d %d %d %d %d", s.call, s.element, s.op, s.root, s.inPlace, s.even,
		s.input, s.src.at, s.src.length, s.dst.at, s.dst.length, s.color, s.key, len(s.actions))
	for rank := range s.srcCounts {
		fmt.Fprintf(plan, " %d %d", s.srcCounts[rank], s.dstCounts[rank])
	}
	for _, a := range s.actions {
		fmt.Fprintf(plan, " %s %d %d %d %d", a.verb, a.peer, a.target, a.local.at, a.local.length)
	}
	fmt.Fprintln(plan)
}

func readStep(plan io.Reader, ranks int) (*step, error) {
	s := &step{srcCounts: make([]int, ranks), dstCounts: make([]int, ranks)}
	var actions int
	if _, err := fmt.Fscan(plan, &s.call, &s.element, &s.op, &s.root, &s.inPlace, &s.even,
		&s.input, &s.src.at, &s.src.length, &s.dst.at, &s.dst.length, &s.color, &s.key, &actions); err != nil {
		return nil, err
	}
	var rest []any
	for rank := range ranks {
		rest = append(rest, &s.srcCounts[rank], &s.dstCounts[rank])
	}
	s.actions = make([]action, actions)
	for i := range s.actions {
		a := &s.actions[i]
		rest = append(rest, &a.verb, &a.peer, &a.target, &a.local.at, &a.local.length)
	}
	_, err := fmt.Fscan(plan, rest...)
	return s, err
}
