package engine

// Limits bound what an agent takes on. Those that both sides enforce are in package wire, and
// docs/reference/failures.md states them all.
type Limits struct {
	Pieces       int // in each list of a request
	ObjectRanges int // separate ranges in which one request writes objects
	Handshakes   int // in each handshake queue
	Peers        int // from which no new one is admitted
	// Unread is the cost of queued notifications from which no new peer is admitted. Notifications outlive their
	// senders, so each peer's quota alone would not bound it.
	Unread int
	// Events is how many are queued, of which one peer's failures may be a quarter. As many reports
	// may wait to go to each peer.
	Events int
	// Budget is the memory for chunks in unreserved slots, on all links together.
	Budget int64
}

// DefaultLimits are every agent's, but for tests that need smaller ones.
var DefaultLimits = Limits{Pieces: 1 << 28, ObjectRanges: 1 << 22, Handshakes: 1024, Peers: 16384, Unread: 1 << 30, Events: 4096, Budget: 256 << 20}
