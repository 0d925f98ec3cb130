package kvbench

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/internal/bench/results"
)

// A role is one of the two ranks. Bytes go from prefill to decode.
type role int

const (
	prefill role = iota
	decode
)

func (r role) other() role { return 1 - r }

func (r role) String() string { return [...]string{"prefill", "decode"}[r] }

// A shape is the layout of the two ranks' caches. A count of pages is a slice, with a number for each group.
type shape struct {
	pageTokens int64
	groups     []group
	pairs      []int // how many move each group; nil for one
}

// A group is the tensors that are laid out alike. Each is a region, which holds pages: of a number of tokens, or
// of one prompt's state. A page has the same number in every region, and consists of rows. One piece of each row
// is moved: the heads that both ranks hold.
type group struct {
	Regions     int
	Rows, Piece int
	// Widths has the pieces in a row, for each role. It is over 1 for a rank that has more heads than the other.
	Widths [2]int
	Reach  model.Reach
}

func (c *Config) newShape() (shape, error) {
	s := shape{pageTokens: c.PageTokens}
	var pageBytes float64 // which may overflow an integer
	for _, tensor := range c.Model.Tensors() {
		g, err := c.layOut(tensor)
		if err != nil {
			return shape{}, err
		}
		pageBytes += float64(g.Rows) * float64(g.Piece) * float64(max(g.Widths[prefill], g.Widths[decode]))
		at := slices.IndexFunc(s.groups, func(other group) bool { other.Regions = 0; return other == g })
		if at < 0 {
			at, s.groups = len(s.groups), append(s.groups, g)
		}
		s.groups[at].Regions++
	}
	if c.PrefillTP%c.DecodeTP != 0 && c.DecodeTP%c.PrefillTP != 0 {
		return shape{}, fmt.Errorf("--tp is %d and --decode_tp is %d, and one must be a multiple of the other", c.PrefillTP, c.DecodeTP)
	}
	if pageBytes > 1<<36 {
		return shape{}, fmt.Errorf("one page of this cache would take %.3g bytes", pageBytes)
	}
	return s, nil
}

// layOut returns the group that a tensor belongs in, with no regions.
func (c *Config) layOut(t model.Tensor) (group, error) {
	prefillHeads, prefillErr := headsAt(t, "tp", c.PrefillTP)
	decodeHeads, decodeErr := headsAt(t, "decode_tp", c.DecodeTP)
	if err := cmp.Or(prefillErr, decodeErr); err != nil {
		return group{}, err
	}
	common := min(prefillHeads, decodeHeads)
	g := group{Rows: 1, Piece: int(common * t.HeadBytes), Widths: [2]int{int(prefillHeads / common), int(decodeHeads / common)}, Reach: t.Reach}
	switch entries := int(c.PageTokens / t.Stride); {
	case t.Reach.State: // which is always head after head
	case c.PageTokens%t.Stride != 0:
		return g, fmt.Errorf("--page_size is %d, and must be a multiple of the %d tokens that the model compresses into one", c.PageTokens, t.Stride)
	case c.Layout == "NHD" && prefillHeads != decodeHeads:
		g.Rows = entries // the other heads lie between one token and the next
	default:
		g.Piece *= entries
	}
	return g, nil
}

// headsAt returns the heads of one rank. Where there are more ranks than heads, several hold the same one.
func headsAt(t model.Tensor, flag string, ranks int64) (int64, error) {
	if t.Heads%ranks == 0 || ranks%t.Heads == 0 {
		return max(t.Heads/ranks, 1), nil
	}
	heads := "KV heads"
	if t.Reach.State {
		heads = "heads of state"
	}
	return 0, fmt.Errorf("--%s is %d, and must divide the model's %d %s or be a multiple of them", flag, ranks, t.Heads, heads)
}

// pageSize is the bytes that a page takes in each region.
func (g group) pageSize(r role) int { return g.Rows * g.Widths[r] * g.Piece }

// pieceAt returns the offset in a region of one of a row's pieces.
func (g group) pieceAt(r role, row, slot int) int { return (row*g.Widths[r] + slot) * g.Piece }

func (s shape) wholePages(tokens int64) int { return int((tokens + s.pageTokens - 1) / s.pageTokens) }

// pagesFor returns those that hold what decode needs of a prompt.
func (s shape) pagesFor(tokens int64) []int {
	pages := make([]int, len(s.groups))
	for i, g := range s.groups {
		pages[i] = s.wholePages(tokens) - int(g.Reach.First(tokens)/s.pageTokens)
		if g.Reach.State {
			pages[i] = min(pages[i], 1)
		}
	}
	return pages
}

// A load is the pieces and bytes of some pages.
type load struct {
	pieces int
	// bytes is all of it. windowed and state are the parts that do not grow with a long prompt.
	bytes, windowed, state int64
}

func (s shape) loadOf(pages []int) (l load) {
	for i, g := range s.groups {
		pieces := pages[i] * g.Rows * g.Regions
		if s.pairs != nil {
			pieces *= s.pairs[i]
		}
		bytes := int64(pieces) * int64(g.Piece)
		l.pieces, l.bytes = l.pieces+pieces, l.bytes+bytes
		if g.Reach.State {
			l.state += bytes
		} else if g.Reach.Window > 0 {
			l.windowed += bytes
		}
	}
	return l
}

func (s shape) regions() (count int) {
	for _, g := range s.groups {
		count += g.Regions
	}
	return count
}

func size(bytes int64) string { return results.BytesText(float64(bytes)) }
