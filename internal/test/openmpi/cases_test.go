package openmpi

import (
	"fmt"
	"slices"
)

// The bytes in a case's whole vector, on each side of the sizes at which the collectives change algorithm.
const (
	tiny   = 200
	small  = 13 << 10 // no longer sent whole, but too little for many ranks to take a piece each
	medium = 40 << 10 // too much to send eagerly
	large  = 1200 << 10
	huge   = 5 << 20 // more than a rank's scratch memory
)

// A testCase is one call, made by every rank.
type testCase struct {
	call, element, op string
	pool              pool
	size              int
	inPlace, uneven   bool
	ranks             int
	number            int // varies the root, the counts and the inputs
}

func (c testCase) String() string {
	return fmt.Sprintf("case %d (%s of about %d bytes of %s, op %s, in place %t, uneven %t)",
		c.number, c.call, c.size, c.element, c.op, c.inPlace, c.uneven)
}

var (
	integers   = []string{"int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"}
	operations = []string{"sum", "product", "min", "max"}
)

// cases has every form of every call with every kind of operand at two sizes, and samples of them at more.
func cases(ranks int) []testCase {
	var all []testCase
	add := func(c testCase, size int) {
		c.size, c.ranks, c.number = size, ranks, len(all)
		all = append(all, c)
	}
	for i, form := range forms() {
		variants := withOperands(form)
		for _, c := range variants {
			add(c, tiny)
			add(c, small)
		}
		sample := func(n int) testCase { return variants[(7*i+13*n+ranks)%len(variants)] }
		add(sample(0), medium)
		add(sample(1), medium)
		add(sample(2), large)
		if form.reduces() && form.inPlace {
			add(sample(3), huge)
		}
	}
	return all
}

func forms() []testCase {
	all := []testCase{{call: "broadcast"}, {call: "split"}, {call: "exchange"}, {call: "window"}}
	for _, inPlace := range []bool{false, true} {
		all = append(all, testCase{call: "reduce", inPlace: inPlace}, testCase{call: "allreduce", inPlace: inPlace})
		for _, call := range []string{"gather", "scatter", "allgather", "reducescatter", "alltoall"} {
			all = append(all, testCase{call: call, inPlace: inPlace}, testCase{call: call, inPlace: inPlace, uneven: true})
		}
	}
	return all
}

func (c testCase) reduces() bool {
	return slices.Contains([]string{"reduce", "allreduce", "reducescatter", "window"}, c.call)
}

func withOperands(form testCase) (variants []testCase) {
	ops := []string{"none"}
	if form.reduces() {
		ops = operations
	}
	for _, form.op = range ops {
		add := func(element string, p pool) {
			form.element, form.pool = element, p
			variants = append(variants, form)
		}
		rounds, bits := form.op == "sum" || form.op == "product", anyBits
		if form.op == "product" {
			bits = oddBits
		}
		for _, element := range integers {
			add(element, bits)
		}
		add("float32", general32)
		add("float64", general64)
		if rounds {
			add("float32", exact32)
			add("float64", exact64)
		}
	}
	return variants
}
