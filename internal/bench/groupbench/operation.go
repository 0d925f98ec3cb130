// Package groupbench measures ping-pong and the collectives through the public API of package group. Times
// are defined as in the OSU micro-benchmarks, and sizes and bandwidths as in nccl-tests.
package groupbench

// An Operation is what one subcommand measures.
type Operation struct {
	Name, Summary string
	Reduces       bool

	splits bool // a source has a part for each rank
	joins  bool // a destination has a part from each rank

	fromRoot bool // only the root has a source
	toRoot   bool // only the root has a destination
}

// The operations.
var (
	PingPong      = Operation{Name: "pingpong", Summary: "Measure a message that two ranks send back and forth"}
	Barrier       = Operation{Name: "barrier", Summary: "Measure a barrier"}
	Broadcast     = Operation{Name: "broadcast", Summary: "Measure a copy from one rank to all", fromRoot: true}
	Reduce        = Operation{Name: "reduce", Summary: "Measure a reduction that one rank gets", Reduces: true, toRoot: true}
	Allreduce     = Operation{Name: "allreduce", Summary: "Measure a reduction that every rank gets", Reduces: true}
	Gather        = Operation{Name: "gather", Summary: "Measure one rank getting a part from each", joins: true, toRoot: true}
	Scatter       = Operation{Name: "scatter", Summary: "Measure one rank giving a part to each", splits: true, fromRoot: true}
	Allgather     = Operation{Name: "allgather", Summary: "Measure every rank getting a part from each", joins: true}
	ReduceScatter = Operation{Name: "reduce-scatter", Summary: "Measure a reduction of which each rank gets a part", Reduces: true, splits: true}
	AllToAll      = Operation{Name: "all-to-all", Summary: "Measure every rank giving a different part to each", splits: true, joins: true}

	Operations = []Operation{PingPong, Barrier, Broadcast, Reduce, Allreduce, Gather, Scatter, Allgather, ReduceScatter, AllToAll}
)

// Rooted reports whether one rank has a role of its own.
func (o Operation) Rooted() bool { return o.fromRoot || o.toRoot }

// Sized reports whether the operation moves any data.
func (o Operation) Sized() bool { return o != Barrier }

// Typed reports whether the data are elements rather than bytes.
func (o Operation) Typed() bool { return o.Sized() && o != PingPong }

// WorksInPlace reports whether a source and a destination can share a buffer.
func (o Operation) WorksInPlace() bool { return o.Typed() && o != Broadcast }

// parts returns how many equal parts the largest buffer has.
func (o Operation) parts(ranks int) int {
	if o.splits || o.joins {
		return ranks
	}
	return 1
}

// busFactor turns algorithm bandwidth into bus bandwidth.
func (o Operation) busFactor(ranks int) float64 {
	others := float64(ranks-1) / float64(ranks)
	switch {
	case o == Allreduce:
		return 2 * others
	case o.splits || o.joins:
		return others
	}
	return 1
}
