package transport

// A Pair is one NIC of each agent, by the indices of [nic.Rail].
type Pair struct{ Here, There int }

// A PairState says whether a link has a lane between two NICs.
type PairState uint8

// The states of a pair.
const (
	PairUntried PairState = iota
	PairPending           // its lane is worth waiting for, which it is for a second at most
	PairUp                // its lane is the link's first, or has been passed to Watch's add
	PairDown              // it has failed or is slow to answer, a port is down, or a NIC is not this transport's
)

// A Pairer adds lanes between any two NICs to a link, which starts with one. A lane never leaves: if it fails, so does
// the link, and the next link knows which pair to avoid. Both ends may call any method, and none waits on the peer.
type Pairer interface {
	// Rails returns the pairs that are likeliest to work, by subnet or else by position. Each NIC is in at least one.
	// The caller does not change them.
	Rails() []Pair
	// State also has a pair that has failed probed again in the background, if it is time to.
	State(here, there int) PairState
	// Want has an untried pair connected. It may get several lanes.
	Want(here, there int)
	// Watch is called once. It offers each new lane to add, with its queue or nil, and calls changed after a state has
	// changed or a pair has become due for a probe. Closing any lane waits for those calls and ends them, and closes the
	// lanes that add has not taken.
	Watch(add func(Lane, RMAQueue) (taken bool), changed func())
	// ResetQueues resets each lane's [RMAQueue], including those that only the peer has begun to use.
	ResetQueues(cause error)
	// Stalled reports that the peer has stopped answering requests for lanes, so that the link is worth replacing.
	Stalled() bool
	// Missing says why pairs that ought to work are down, or is nil.
	Missing() error
}
