package groupbench

import "slices"

// A span is some elements of a rank's pool.
type span struct{ start, count int }

func (s span) end() int { return s.start + s.count }

// A layout says where one rank's buffers lie for one row.
type layout struct {
	src, dst span
	part     int // elements
}

// poolCount returns how many elements a rank needs for the largest row.
func (c *Config) poolCount(rank int) int {
	l := c.layout(rank, slices.Max(c.counts()))
	return max(l.src.end(), l.dst.end())
}

// layout takes the count of the largest buffer on any rank.
func (c *Config) layout(rank, count int) layout {
	o := c.Operation
	l := layout{src: span{0, count}, dst: span{0, count}, part: count / o.parts(c.Ranks)}
	ownPart := span{count: l.part}
	if c.InPlace && (!o.Rooted() || rank == c.Root) {
		ownPart.start = rank * l.part
	}
	switch {
	case o.joins && !o.splits:
		l.src = ownPart
	case o.splits && !o.joins:
		l.dst = ownPart
	}
	switch {
	case o.fromRoot && rank != c.Root:
		l.src = span{}
	case o.toRoot && rank != c.Root, o == Broadcast:
		l.dst = span{}
	case !c.InPlace:
		l.dst.start = l.src.end()
	}
	return l
}
