package main

import "time"

// This file is what the parent and a worker tell each other, as JSON on the worker's standard input
// and output. A worker that writes to its standard error has failed.

// workerVariable is set in the environment of a worker.
const workerVariable = "FERRY_SOAK_WORKER"

// An order is the whole of what a worker has to know. Each replaces the one before.
type order struct {
	Name        string // of this run of the worker
	Index       int
	PeerTimeout time.Duration
	Tickets     []map[link]string // of each worker, once it has started
	// Calm says that the faults have stopped, and that Tickets is final.
	Calm bool
	Stop bool
}

type report struct {
	Doors     map[link]door `json:",omitempty"` // only in the first
	Counts    counts        // since the last report
	Recovered bool          // every link has worked since the calm began
}

// A door is the way to one agent.
type door struct{ Addr, Ticket string }

// patience is how long anything may take before it counts as a hang. It allows for several faults in
// a row on a busy machine.
func patience(peerTimeout time.Duration) time.Duration { return 20*time.Second + 10*peerTimeout }
