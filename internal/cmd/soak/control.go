package main

import "time"

// This file is what the parent and a worker tell each other, as JSON on the worker's standard input
// and output. A worker that writes to its standard error has failed.

// workerVariable is set in the environment of a worker.
const workerVariable = "FERRY_SOAK_WORKER"

// A role is what a worker is for.
type role string

// Workers outside the mesh have their own scenarios, and inject the faults
// themselves.
const (
	inMesh     role = "mesh"  // shares memory with the others like it, and is killed and frozen by the parent
	slowPairs  role = "slow"  // faults that take about PeerTimeout
	mixedPairs role = "mixed" // faults that are over at once, on every path
	plainPairs role = "plain" // the same on TCP in clear and one processor, where they cost least
	groups     role = "group" // the same in groups, whose waits yield the processor and would slow the pairs
)

var outsideMesh = []role{slowPairs, mixedPairs, plainPairs, plainPairs, groups}

// A task is something to do once.
type task string

const (
	oneRound    task = "round" // make one round, and report
	probeVictim task = "probe" // write to a worker that is frozen, and report once that has failed
	stop        task = "stop"
)

// A command is all that a worker has to know. Each replaces the one before.
type command struct {
	Name        string // of this instance of the worker
	Role        role
	Index       int
	Seed        uint64
	PeerTimeout time.Duration
	Tickets     []map[path]string // of each worker of the mesh, once it has started

	Task   task
	Victim int
}

type report struct {
	Addresses map[path]agentAddress `json:",omitempty"` // only in the first
	Counts    counts                // since the last report
	Task      task                  // that is done, if any
	Result    result
}

// An agentAddress says how to reach one agent.
type agentAddress struct{ Addr, Ticket string }

// patience is how long anything may take before it counts as a hang. It allows for several faults in
// a row on a busy machine.
func patience(peerTimeout time.Duration) time.Duration { return 20*time.Second + 10*peerTimeout }
