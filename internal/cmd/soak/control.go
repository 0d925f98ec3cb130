package main

import "time"

// This file is what the parent and a worker tell each other, as JSON on the worker's standard input
// and output. A worker that writes to its standard error has failed.

// workerVariable is set in the environment of a worker.
const workerVariable = "FERRY_SOAK_WORKER"

// A role is what a worker is for.
type role string

// Workers outside the mesh have arenas of their own, and deal the faults themselves.
const (
	inMesh     role = "mesh"  // lends to the others like it, and is killed and frozen by the parent
	slowWires  role = "slow"  // faults that take about PeerTimeout
	mixedWires role = "mixed" // faults that are over at once, on every kind of link
	plainWires role = "plain" // the same on TCP in clear and one processor, where they cost least
	teams      role = "group" // the same in groups, whose waits give the processor away and would slow the wires
)

var outsideMesh = []role{slowWires, mixedWires, plainWires, plainWires, teams}

// A task is something to do once.
type task string

const (
	lendOnce    task = "lend"  // make one round, and report
	probeVictim task = "probe" // write to a worker that is frozen, and report once that has failed
	stop        task = "stop"
)

// An order is the whole of what a worker has to know. Each replaces the one before.
type order struct {
	Name        string // of this run of the worker
	Role        role
	Index       int
	Seed        uint64
	PeerTimeout time.Duration
	Tickets     []map[link]string // of each worker of the mesh, once it has started

	Task   task
	Victim int
}

type report struct {
	Doors  map[link]door `json:",omitempty"` // only in the first
	Counts counts        // since the last report
	Task   task          // that is done, if any
	Result result
}

// A door is the way to one agent.
type door struct{ Addr, Ticket string }

// patience is how long anything may take before it counts as a hang. It allows for several faults in
// a row on a busy machine.
func patience(peerTimeout time.Duration) time.Duration { return 20*time.Second + 10*peerTimeout }
