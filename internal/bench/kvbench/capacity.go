package kvbench

import (
	"fmt"
	"sort"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry/internal/bench"
)

// coldPool is far larger than any processor's cache.
const coldPool = 1 << 30

// A capacity is how much each rank's pools hold.
type capacity struct {
	tokens int64
	pages  []int
}

// capacityOf returns room for prompts that have some pages of tokens in all, if each has typical tokens. A window or a
// state takes the same room however long its prompt is.
func (s shape) capacityOf(pages int, typical int64) capacity {
	c := capacity{tokens: int64(pages) * s.pageTokens}
	each := max(s.wholePages(typical), 1)
	prompts := (pages + each - 1) / each
	for _, g := range s.groups {
		room := pages
		if g.Reach.State {
			room = prompts
		} else if g.Reach.Window > 0 {
			room = min(pages, prompts*min(s.wholePages(g.Reach.Window)+1, pages)) // a window may begin within a page
		}
		c.pages = append(c.pages, room)
	}
	return c
}

// poolSize is the bytes that some pages take in all of a rank's regions. It may be beyond an integer.
func (s shape) poolSize(r role, pages []int) (bytes float64) {
	for i, g := range s.groups {
		bytes += float64(pages[i]) * float64(g.Regions) * float64(g.pageSize(r))
	}
	return bytes
}

// chooseCapacity sizes the pools, and says what it did to fit the machine. The prompts' lengths are in tokens.
func (s shape) chooseCapacity(given, longest, typical, memory int64) (c capacity, scaling string, err error) {
	sizes := func(pages int) (larger, both float64) {
		room := s.capacityOf(pages, typical).pages
		from, to := s.poolSize(prefill, room), s.poolSize(decode, room)
		return max(from, to), from + to
	}
	const mostPages = 1 << 36
	within := func(limit int64) int {
		return sort.Search(mostPages, func(pages int) bool { larger, _ := sizes(pages + 1); return larger > float64(limit) })
	}
	wanted, share := within(given), int64(2)
	if given == bench.Auto {
		wanted, share = max(within(coldPool), 2*s.wholePages(longest), 1), 4
	}
	fit := sort.Search(wanted, func(pages int) bool { _, both := sizes(pages + 1); return both > float64(memory/share) })
	switch page, _ := sizes(1); {
	case wanted == 0:
		return c, "", fmt.Errorf("--total_buffer_size is %d, but one page of every layer takes %d", given, int64(page))
	case fit == 0:
		return c, "", fmt.Errorf("one page of every layer takes %s, which is too much for the %s that two ranks have", size(int64(page)), size(memory))
	case fit < wanted:
		scaling = fmt.Sprintf("Pools are scaled down from %s tokens, so that together they take 1/%d of the %s that two ranks have.",
			humanize.Comma(int64(wanted)*s.pageTokens), share, size(memory))
	case given == bench.Auto:
		scaling = "Pools are scaled to fit this machine and these prompts; a server's are larger."
	}
	return s.capacityOf(fit, typical), scaling, nil
}

// holds reports whether some pages fit at once.
func (c capacity) holds(pages []int) bool {
	for i, count := range pages {
		if count > c.pages[i] {
			return false
		}
	}
	return true
}
