package kvbench

import (
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// A pool says where one rank's pages of one group lie. They are used in a
// shuffled order that repeats, so a prompt's pages are scattered, and are those
// that have been out of the processor's cache for longest.
type pool struct {
	Group  group
	Number int // of the group
	Pages  int
	Role   role
}

// A span is some consecutive positions in that order.
type span struct{ First, Count int }

// pattern returns the one that a rank's pool begins with. Prefill's always
// holds its own, and decode's is blank until a copy completes.
func (p pool) pattern(r role) bench.Pattern { return bench.Pattern(2*p.Number + int(r)) }

// shareName is the name under which the target shares one of the regions.
func (p pool) shareName(region int) string { return fmt.Sprintf("%d/%d", p.Number, region) }

func (p pool) regionSize() int { return p.Pages * p.Group.pageSize(p.Role) }

func (p pool) pageAt(position int) int {
	return bench.Shuffle(position%p.Pages, p.Pages, uint64(p.Role))
}

// pieces returns, for each of the regions, every piece that may be moved.
func (p pool) pieces(regions []*ferry.Region) []ferry.List {
	g, lists := p.Group, make([]ferry.List, len(regions))
	for i, region := range regions {
		if g.Widths[p.Role] == 1 {
			lists[i] = region.Blocks(int64(g.pageSize(p.Role)))
		} else {
			lists[i] = region.Strided(int64(g.pieceAt(p.Role, 0)), int64(g.Piece), int64(g.Widths[p.Role]*g.Piece), p.Pages*g.Rows)
		}
	}
	return lists
}

// pick chooses a span's pieces, layer after layer, as an engine does for each prompt.
func (p pool) pick(pieces []ferry.List, pages span) []ferry.List {
	perPage := pieces[0].Len() / p.Pages
	indices := make([]int, 0, pages.Count*perPage)
	for position := range pages.Count {
		first := p.pageAt(pages.First+position) * perPage
		for row := range perPage {
			indices = append(indices, first+row)
		}
	}
	picked := make([]ferry.List, len(pieces))
	for i, all := range pieces {
		picked[i] = all.Pick(indices)
	}
	return picked
}

// allocate touches every page, so that no prompt pays for page faults.
func (p pool) allocate(agent *ferry.Agent, memory string) (regions []*ferry.Region, err error) {
	regions = make([]*ferry.Region, p.Group.Regions)
	for i := range regions {
		if memory != "register" {
			regions[i], err = agent.Alloc(int64(p.regionSize()))
		} else {
			regions[i], err = agent.Register(make([]byte, p.regionSize()))
		}
		if err != nil {
			return nil, err
		}
		p.pattern(p.Role).Fill(regions[i].Bytes(), i*p.regionSize())
	}
	return regions, nil
}

// verify checks every byte of a span of decode's pool: those that were moved, and those of the other
// heads between them. It leaves the pages blank, so that these bytes cannot pass for a later prompt's.
func (p pool) verify(regions []*ferry.Region, pages span) error {
	g, source := p.Group, pool{p.Group, p.Number, p.Pages, prefill}
	rows, piece, computed, blank := g.Rows, g.Piece, p.pattern(prefill), p.pattern(decode)
	for position := pages.First; position < pages.First+pages.Count; position++ {
		to, from := p.pageAt(position), source.pageAt(position)
		for i, region := range regions {
			for row := range rows {
				start, end := (to*rows+row)*g.Widths[decode]*piece, g.pieceAt(decode, to*rows+row)
				others, moved := region.Bytes()[start:end], region.Bytes()[end:][:piece]
				if !computed.Matches(moved, i*source.regionSize()+g.pieceAt(prefill, from*rows+row)) {
					return fmt.Errorf("verification failed: in region %s, row %d of decode's page %d does not hold the bytes of prefill's page %d", p.shareName(i), row, to, from)
				}
				if len(others) > 0 && !blank.Matches(others, i*p.regionSize()+start) {
					return fmt.Errorf("verification failed: in region %s, row %d of decode's page %d has other heads overwritten", p.shareName(i), row, to)
				}
				blank.Fill(moved, i*p.regionSize()+end)
			}
		}
	}
	return nil
}

// A cache is one rank's pools, one for each group, with their regions.
type cache struct {
	pools   []pool
	regions [][]*ferry.Region
	pieces  [][]ferry.List
}

func (s shape) pools(c capacity, r role) []pool {
	pools := make([]pool, len(s.groups))
	for i, g := range s.groups {
		pools[i] = pool{Group: g, Number: i, Pages: c.pages[i], Role: r}
	}
	return pools
}

// newCache takes a function that allocates a pool's regions, or opens a peer's.
func newCache(pools []pool, regionsOf func(pool) ([]*ferry.Region, error)) (*cache, error) {
	c := &cache{pools: pools}
	for _, p := range pools {
		regions, err := regionsOf(p)
		if err != nil {
			return nil, err
		}
		c.regions, c.pieces = append(c.regions, regions), append(c.pieces, p.pieces(regions))
	}
	return c, nil
}

// pick takes a span for each pool, as verify does.
func (c *cache) pick(pages []span) ferry.List {
	var picked []ferry.List
	for i, p := range c.pools {
		picked = append(picked, p.pick(c.pieces[i], pages[i])...)
	}
	return ferry.Concat(picked...)
}

func (c *cache) verify(pages []span) error {
	for i, p := range c.pools {
		if err := p.verify(c.regions[i], pages[i]); err != nil {
			return err
		}
	}
	return nil
}
