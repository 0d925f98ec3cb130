package collective

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const width = 4 // of a float32

var withData = []operation{broadcast, reduceToRoot, allreduce, gather, scatter, allgather, reduceScatter, allToAll}

func (o operation) hasParts() bool { return o >= gather && o <= allToAll }

// A placement says where a rank's dst lies, relative to its src.
type placement int

const (
	apart placement = iota
	ownPart
	sameStart
	justAfter
	justBefore
	placements
	mixed = placements // a different one on each rank
)

// A scenario is one operation on float32s, as all ranks see it.
type scenario struct {
	operation operation
	count     int // of elements in all; rounded up for even parts
	uneven    bool
	root      int
	placement placement
}

// A call is one rank's side of a scenario.
type call struct {
	operation            operation
	typ                  reduce.Type
	op                   reduce.Op
	root                 int
	id                   uint64
	dst, src             []byte
	dstCounts, srcCounts []int  // only an all-to-all tells them apart
	memory, want         []byte // memory holds dst and src, and should end up as want
}

func (c *call) on(t *Team) error {
	switch c.operation {
	case barrier:
		return t.Barrier()
	case broadcast:
		return t.Broadcast(c.typ, c.dst, c.root)
	case reduceToRoot:
		return t.Reduce(c.typ, c.dst, c.src, c.op, c.root)
	case allreduce:
		return t.Allreduce(c.typ, c.dst, c.src, c.op)
	case gather:
		return t.Gather(c.typ, c.dst, c.src, c.srcCounts, c.root)
	case scatter:
		return t.Scatter(c.typ, c.dst, c.src, c.srcCounts, c.root)
	case allgather:
		return t.Allgather(c.typ, c.dst, c.src, c.srcCounts)
	case reduceScatter:
		return t.ReduceScatter(c.typ, c.dst, c.src, c.srcCounts, c.op)
	case allToAll:
		return t.AllToAll(c.typ, c.dst, c.src, c.dstCounts, c.srcCounts)
	}
	return t.AllgatherRecords(Purpose(c.operation), c.id, c.dst, c.src, nil)
}

// floats differ enough in size that their sum depends on its order.
var floats = sync.OnceValue(func() (b []byte) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 65_537 {
		b = binary.NativeEndian.AppendUint32(b, math.Float32bits(float32(math.Ldexp(random.NormFloat64(), random.IntN(12)))))
	}
	return bytes.Repeat(b, 20)
})

func input(rank, count int) []byte { return floats()[rank*997*width:][:count*width] }

// canonicalSum is the definition of the order of reduction.
func canonicalSum(hosts []int, count int) []byte {
	var terms [][]byte
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		for rank := range hosts {
			if hosts[rank] == host {
				terms = append(terms, bytes.Clone(input(rank, count)))
			}
		}
	}
	for len(terms) > 1 {
		var sums [][]byte
		for pair := range slices.Chunk(terms, 2) {
			if len(pair) == 2 {
				reduce.Combine(reduce.Float32, reduce.Sum, pair[0], pair[0], pair[1])
			}
			sums = append(sums, pair[0])
		}
		terms = sums
	}
	return terms[0]
}

// counts returns the sizes of a rank's parts. In an all-to-all they are symmetric if it is to be in place.
func (s scenario) counts(ranks, rank int) []int {
	counts := slices.Repeat([]int{divideUp(s.count, ranks)}, ranks)
	for peer := range counts {
		switch {
		case !s.uneven:
		case s.operation != allToAll:
			counts[peer] = counts[peer] * ((peer + s.count) % 4) * 2 / 3
		case s.placement == ownPart:
			counts[peer] *= (peer + rank) % 3
		default:
			counts[peer] *= (peer + 2*rank + 1) % 3
		}
	}
	return counts
}

func sumOf(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// calls works out every rank's arguments and result, serially.
func (s scenario) calls(hosts []int) []*call {
	ranks := len(hosts)
	counts, parts := make([][]int, ranks), make([]layout, ranks)
	for rank := range ranks {
		counts[rank], parts[rank] = s.counts(ranks, rank), layout{0}
		for peer, count := range counts[rank] {
			parts[rank] = append(parts[rank], parts[rank][peer]+count*width)
		}
	}
	total := s.count
	if s.operation.hasParts() {
		total = sumOf(counts[0])
	}
	sum := sync.OnceValue(func() []byte { return canonicalSum(hosts, total) })
	calls := make([]*call, ranks)
	for rank := range ranks {
		c := &call{operation: s.operation, typ: reduce.Float32, op: reduce.Sum, root: s.root, srcCounts: counts[rank]}
		src, offset := input(rank, total), parts[rank][rank]
		var result []byte
		switch s.operation {
		case broadcast:
			result, offset = input(s.root, total), 0
		case reduceToRoot, allreduce:
			result, offset = sum(), 0
		case scatter:
			result = parts[rank].part(input(s.root, total), rank)
		case reduceScatter:
			result = parts[rank].part(sum(), rank)
		case allToAll:
			src, offset = input(rank, parts[rank].total()/width), 0
			for peer := range ranks {
				result = append(result, parts[peer].part(input(peer, parts[peer].total()/width), rank)...)
				c.dstCounts = append(c.dstCounts, counts[peer][rank])
			}
		default:
			src, offset = input(rank, counts[rank][rank]), -offset
			for peer := range ranks {
				result = append(result, input(peer, counts[rank][peer])...)
			}
		}
		if !s.uneven && (rank+s.count)%2 == 0 {
			c.dstCounts, c.srcCounts = nil, nil
		}
		s.place(c, rank, src, result, offset)
		calls[rank] = c
	}
	return calls
}

// place lays dst and src out in one piece of memory. own is where dst starts if it is in place.
func (s scenario) place(c *call, rank int, src, result []byte, own int) {
	const margin = 2 * width
	where := s.placement
	if where == mixed {
		where = placement(rank+s.count) % placements
	}
	if s.operation == broadcast {
		where = sameStart
	}
	shift := [...]int{apart: len(src), ownPart: own, sameStart: 0, justAfter: width, justBefore: -width}[where]
	srcAt := margin + max(0, -shift)
	dstAt := srcAt + shift
	c.memory = Filled(0xee, max(srcAt+len(src), dstAt+len(result))+margin)
	c.src, c.dst = c.memory[srcAt:][:len(src)], c.memory[dstAt:][:len(result)]
	copy(c.src, src)
	c.want = bytes.Clone(c.memory)
	ignored := rank != s.root && (s.operation == reduceToRoot || s.operation == gather)
	if !ignored {
		copy(c.want[dstAt:], result)
	} else if rank%2 == 0 {
		c.dst = nil
	}
	if s.operation == scatter && rank != s.root && rank%2 == 0 {
		c.src = nil
	}
}

func (w *world) make(calls []*call) []error {
	return w.run(func(t *Team) error { return calls[t.rank].on(t) })
}

// play runs a scenario, and checks that each dst has its result and that nothing else has changed.
func (w *world) play(s scenario) {
	w.t.Helper()
	calls := s.calls(w.hosts)
	for rank, err := range w.make(calls) {
		if !bytes.Equal(calls[rank].memory, calls[rank].want) {
			err = cmp.Or(err, errors.New("wrong result"))
		}
		if err != nil || w.t.Failed() {
			w.t.Fatalf("%s %+v on hosts %v: rank %d: %v", operationNames[s.operation], s, w.hosts, rank, err)
		}
	}
}

type arrangement struct {
	hosts          []int
	oversubscribed bool
}

func (a arrangement) String() string {
	return fmt.Sprintf("%d ranks,%d hosts,oversubscribed=%v", len(a.hosts), len(slices.Compact(slices.Sorted(slices.Values(a.hosts)))), a.oversubscribed)
}

func hostsBy(ranks int, hostOf func(rank int) int) []int {
	hosts := make([]int, ranks)
	for rank := range hosts {
		hosts[rank] = hostOf(rank)
	}
	return hosts
}

func oneHost(ranks int) []int { return make([]int, ranks) }

// roundRobin assigns hosts backwards, so that positions are not ranks.
func roundRobin(ranks, hosts int) []int {
	return hostsBy(ranks, func(rank int) int { return -rank % hosts })
}

func arrangements(ranks int) []arrangement {
	return []arrangement{
		{oneHost(ranks), false},
		{oneHost(ranks), true},
		{roundRobin(ranks, 3), false},
		{roundRobin(ranks, 2), true},
		{roundRobin(ranks, ranks), false},
		{hostsBy(ranks, func(rank int) int { return rank / 5 }), false},
	}
}
