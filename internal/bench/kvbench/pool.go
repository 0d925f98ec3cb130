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
	Rank   int
}

// A span is some consecutive positions in that order.
type span struct{ First, Count int }

// pattern returns the one that the pool begins with, which no other has. Prefill's always holds its own, and decode's
// is blank until a copy completes.
func (p pool) pattern() bench.Pattern { return bench.Pattern(p.Number*2*maxRanks + p.Rank) }

func (p pool) regionName(region int) string { return fmt.Sprintf("%d/%d", p.Number, region) }

func (p pool) regionSize() int { return p.Pages * p.Group.pageSize(p.Role) }

func (p pool) pageAt(position int) int {
	return bench.Shuffle(position%p.Pages, p.Pages, uint64(p.Role))
}

// pieces returns, for each of the regions, the piece in that slot of every row.
func (p pool) pieces(regions []*ferry.Region, slot int) []ferry.List {
	g, lists := p.Group, make([]ferry.List, len(regions))
	for i, region := range regions {
		if g.Widths[p.Role] == 1 {
			lists[i] = region.Blocks(int64(g.pageSize(p.Role)))
		} else {
			lists[i] = region.Strided(int64(g.pieceAt(p.Role, 0, slot)), int64(g.Piece), int64(g.Widths[p.Role]*g.Piece), p.Pages*g.Rows)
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
func (p pool) allocate(agent *ferry.Agent, memory string, device int) (tensors []bench.Buffer, err error) {
	tensors = make([]bench.Buffer, p.Group.Regions)
	for i := range tensors {
		tensors[i], err = bench.NewBuffer(agent, memory, device, p.regionSize())
		if err == nil {
			err = tensors[i].Edit(func(content []byte) error {
				p.pattern().Fill(content, i*p.regionSize())
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return tensors, nil
}

// verify checks every byte of a span of decode's pool: those that the pairs have moved, and those of any other
// heads between them. It leaves the pages blank, so that these bytes cannot pass for a later prompt's.
func (p pool) verify(tensors []bench.Buffer, pages span, pairs []pairing) error {
	sources := make([]*pairing, p.Group.Widths[decode]) // for each slot
	for _, pair := range pairs {
		if moved := pair.Slots[p.Number]; moved != nil {
			sources[moved[decode]] = &pair
		}
	}
	for region, t := range tensors {
		err := t.Edit(func(content []byte) error {
			for position := pages.First; position < pages.First+pages.Count; position++ {
				if err := p.verifyPage(content, region, position, sources); err != nil {
					return fmt.Errorf("verification failed: in region %s, %w", p.regionName(region), err)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p pool) verifyPage(content []byte, region, position int, sources []*pairing) error {
	g, source := p.Group, pool{Group: p.Group, Number: p.Number, Pages: p.Pages, Role: prefill}
	to, from := p.pageAt(position), source.pageAt(position)
	for row := range g.Rows {
		for slot, pair := range sources {
			at := g.pieceAt(decode, to*g.Rows+row, slot)
			piece, blankAt := content[at:][:g.Piece], region*p.regionSize()+at
			if pair == nil {
				if !p.pattern().Matches(piece, blankAt) {
					return fmt.Errorf("row %d of decode's page %d has other heads overwritten", row, to)
				}
				continue
			}
			source.Rank = pair.Ranks[prefill]
			if !source.pattern().Matches(piece, region*source.regionSize()+g.pieceAt(prefill, from*g.Rows+row, pair.Slots[p.Number][prefill])) {
				return fmt.Errorf("row %d of decode's page %d does not hold the bytes of page %d of rank %d", row, to, from, source.Rank)
			}
			p.pattern().Fill(piece, blankAt)
		}
	}
	return nil
}

func (s shape) pools(c capacity, r role, rank int) []pool {
	pools := make([]pool, len(s.groups))
	for i, g := range s.groups {
		pools[i] = pool{Group: g, Number: i, Pages: c.pages[i], Role: r, Rank: rank}
	}
	return pools
}

// A cache is the pieces of one rank's pools that one pair moves.
type cache struct {
	pools  []pool
	pieces [][]ferry.List
}

func (c *cache) add(p pool, pair pairing, regions []*ferry.Region) {
	if moved := pair.Slots[p.Number]; moved != nil {
		c.pools, c.pieces = append(c.pools, p), append(c.pieces, p.pieces(regions, moved[p.Role]))
	}
}

// pick takes a span for each group.
func (c *cache) pick(pages []span) ferry.List {
	var picked []ferry.List
	for i, p := range c.pools {
		picked = append(picked, p.pick(c.pieces[i], pages[p.Number])...)
	}
	return ferry.Concat(picked...)
}

func regionsOf(tensors []bench.Buffer) (regions []*ferry.Region) {
	for _, t := range tensors {
		regions = append(regions, t.Region)
	}
	return regions
}
