package copybench

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/bench"
)

// A command is one step that a node takes. Processes on other hosts read it, so
// its JSON names are fixed.
type command struct {
	Kind    commandKind `json:"Verb"`
	Plan    plan
	Pattern bench.Pattern `json:"Edition"`
	Count   int
	// These are for getReady.
	WakeUp     bool `json:"LeadIn"`
	SplitEvery int
	// Tickets are for connect.
	Tickets []string
}

type commandKind string

const (
	getTicket commandKind = "introduce"
	connect   commandKind = "connect"

	prepare    commandKind = "prepare"
	fillPool   commandKind = "fill pool"
	fillBlocks commandKind = "fill blocks"
	getReady   commandKind = "get ready"
	runLoad    commandKind = "run"
	getTotals  commandKind = "account"
	countBytes commandKind = "count bytes"
	verify     commandKind = "verify"

	sendBlocks    commandKind = "send blocks"
	receiveBlocks commandKind = "receive blocks"
	echoSocket    commandKind = "echo socket"
	echoLine      commandKind = "echo line"
)

// A reply has whatever the command asked for.
type reply struct {
	Ticket   string  `json:",omitempty"`
	Totals   *totals `json:"Tally,omitempty"`
	Fallback string  `json:",omitempty"`
	// Moved is all the bytes so far, timed or not. Counted says that the targets have seen them all.
	Moved   int64
	Counted bool
	// CPU is what a target has used in the Span since it got ready.
	CPU, Span time.Duration

	// then runs once the reply has been sent.
	then func() error
}
