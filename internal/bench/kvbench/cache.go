package kvbench

import "github.com/ferry-xfer/ferry"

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
