package ferry

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/mem/list"
)

// A List is an ordered, immutable choice of byte ranges, its pieces, from regions. The zero value is
// empty. A regular list takes constant space, and a picked one at most 16 bytes a piece.
//
// Building a list never fails on the spot. A bad range or index gives a list that carries the error:
// see [List.Err].
//
// A list may span many regions. For an agent to use it, they must be all that agent's own, or all of one of
// its peers. Anything else is [ErrRange].
type List struct {
	listHook
}

type listHook = hook.To[*list.List]

func listOf(impl *list.List) List { return List{hook.New(impl)} }

func (l List) list() *list.List { return cmp.Or(hook.Follow(l), list.Empty) }

// Concat returns the pieces of the lists, end to end.
func Concat(lists ...List) List {
	parts := make([]*list.List, len(lists))
	for i, l := range lists {
		parts[i] = l.list()
	}
	return listOf(list.Concat(parts))
}

// Pick returns the pieces with the given indices, in that order. An index may be repeated. The list
// has its own copy of indices, so the caller may reuse it.
func (l List) Pick(indices []int) List { return listOf(l.list().Pick(indices)) }

// Slice returns pieces i to j-1.
func (l List) Slice(i, j int) List { return listOf(l.list().Slice(i, j)) }

// Len returns the number of pieces.
func (l List) Len() int { return l.list().Len() }

// Size returns the number of bytes.
func (l List) Size() int64 { return l.list().Size() }

// Err returns the first bad range or index that went into the list, as an [ErrRange], or nil. Every
// call that takes the list returns it too.
func (l List) Err() error { return l.list().Err() }
