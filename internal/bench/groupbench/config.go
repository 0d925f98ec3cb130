package groupbench

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/bench"
)

const maxStepFactor = 1 << 16

var opsNamed = map[string]group.Op{"sum": group.Sum, "product": group.Product, "min": group.Min, "max": group.Max}

// OpNames returns the values of --op.
func OpNames() []string { return slices.Sorted(maps.Keys(opsNamed)) }

// Config describes a sweep. Its errors name the flags that set it. Fields that do not apply to the
// operation are zero.
type Config struct {
	Operation Operation
	Ranks     int

	StartSize, MaxSize, StepFactor int64
	Iterations, Warmup             int64 // may be bench.Auto

	Type, Op string
	Root     int
	InPlace  bool
	Check    bool
}

// Validate checks the settings, and that the buffers of the ranks on this host fit in its memory.
func (c *Config) Validate(localRanks []int) error {
	memory, err := bench.PhysicalMemory()
	if err != nil {
		return err
	}
	if err := c.checkFlags(memory); err != nil || !c.Operation.Sized() {
		return err
	}
	if len(c.counts()) == 0 {
		return fmt.Errorf("no size from --start_block_size to --max_block_size reaches %d bytes, the least for %s of %s on %d ranks",
			c.bytes(c.Operation.parts(c.Ranks)), c.Operation.Name, c.Type, c.Ranks)
	}
	var need int64
	for _, rank := range localRanks {
		need += c.bytes(c.poolCount(rank))
	}
	if need > memory {
		return fmt.Errorf("the buffers of %d ranks take %d bytes, and do not fit in this machine's %d bytes of memory; lower --max_block_size",
			len(localRanks), need, memory)
	}
	return nil
}

func (c *Config) checkFlags(memory int64) error {
	o := c.Operation
	if o == PingPong && c.Ranks != 2 {
		return fmt.Errorf("pingpong takes 2 ranks, not %d: change -n", c.Ranks)
	}
	problems := []error{bench.Within("root", int64(c.Root), 0, int64(c.Ranks-1))}
	if o.Sized() {
		problems = append(problems,
			bench.Within("start_block_size", c.StartSize, 1, memory),
			bench.Within("max_block_size", c.MaxSize, c.StartSize, memory),
			bench.Within("step_factor", c.StepFactor, 2, maxStepFactor))
	}
	if o.Typed() {
		problems = append(problems, bench.OneOf("type", c.Type, TypeNames()...))
	}
	if o.Reduces {
		problems = append(problems, bench.OneOf("op", c.Op, OpNames()...))
	}
	return cmp.Or(problems...)
}

func (c *Config) element() elementType { return typesNamed[cmp.Or(c.Type, "uint8")] }

func (c *Config) bytes(count int) int64 { return int64(count) * c.element().size }

// counts returns the elements in each row's largest buffer. Sizes are rounded down to equal parts of whole
// elements, and those that then are empty or come twice are left out.
func (c *Config) counts() []int {
	if !c.Operation.Sized() {
		return []int{0}
	}
	var counts []int
	parts := c.Operation.parts(c.Ranks)
	for size := c.StartSize; size <= c.MaxSize; size *= c.StepFactor {
		if count := int(size/c.bytes(parts)) * parts; count > 0 {
			counts = append(counts, count)
		}
	}
	return slices.Compact(counts)
}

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
