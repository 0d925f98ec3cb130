package weights

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// This file has what members tell each other, as JSON. docs/reference/protocol.md says when.

// A message carries states, not events. So a later value of a field replaces one that has not been sent, and a repeat does no harm.
type message struct {
	From     contact
	Lending  *lending  `json:",omitempty"` // a rank to the tracker
	Outcome  *outcome  `json:",omitempty"` // the tracker to a rank
	Status   *status   `json:",omitempty"` // a subscriber to the tracker
	Offer    *offer    `json:",omitempty"` // the tracker to a subscriber
	Roster   []contact `json:",omitempty"` // the same
	Watch    *watch    `json:",omitempty"` // a subscriber to a relay
	Progress *progress `json:",omitempty"` // the answer
	Invite   bool      `json:",omitempty"` // the tracker to a member that has none
	Bye      bool      `json:",omitempty"`
}

// A stamp names a version. The zero value is none.
type stamp struct {
	// Run names one set of publishers. Steps of different runs say nothing about each other.
	Run  string
	Step int64
	// Time orders the versions of all runs.
	Time int64
}

var none stamp

// A contact says how to reach a member. Layout is the digest of a subscriber's shards.
type contact struct{ ID, Ticket, Layout string }

// A lending is the state of a publisher's rank.
type lending struct {
	Rank, Ranks int
	Manifest    []byte
	Step        int64 // the latest that it has published, or never
	Open        bool
}

// An outcome is what has come of a step so far.
type outcome struct {
	Step    int64
	Missing []int // the ranks that have yet to publish it
	Ended   *fault
	Tally   *tally // nil until every rank has published it
	// Settled is the latest tally in which no subscriber was pending.
	Settled *tally
}

// A tally is a [Report].
type tally struct {
	Updated, Pending []string
	Failed           []failure
	PublisherBytes   int64
}

type failure struct {
	Subscriber string
	Cause      fault
}

// A status is the state of a subscriber.
type status struct {
	// Ask counts the changes of Wants and Avoid.
	Ask int
	// Turn counts those of Wants. For one turn, the subscriber keeps its place in the chain.
	Turn  int
	Wants stamp
	Avoid []string // relays that have failed it
	// Has is whole in the spare or the tensors, and Applied in the tensors.
	Has, Applied stamp
	// Tried is the latest version that it has tried to fetch.
	Tried          stamp
	PublisherBytes int64
	Refusal        *fault
}

// An offer tells a subscriber of the latest version, and where to read it.
type offer struct {
	Version stamp
	Open    bool // the publishers are lending it
	Held    bool // a subscriber has all of it
	// Upstream is the relay for the status with that Ask, if there is one. Replicas is how many have the subscriber's layout.
	Ask      int
	Upstream link
	Replicas int
}

// A link names a relay, and the turn for which it has its place in the chain.
type link struct {
	contact
	Turn int
}

// A watch asks a relay to report its progress with a version. One that lacks some of it refuses, unless it is still in that turn,
// since otherwise it may be waiting for the watcher.
type watch struct {
	Token   int64 // grows from one watch of a process to the next
	Version stamp
	Turn    int
}

// A progress says that the first Landed bytes of a share are the version's. With no share, the relay has given up.
type progress struct {
	Token  int64
	Share  string
	Landed int64
}

// A card is what any peer can read about a member.
type card struct {
	contact
	IsTracker bool
	Tracker   string `json:",omitempty"` // the ticket of the one that it is attached to
	// The rest is for subscribers.
	Whole    []stamp   `json:",omitempty"`
	Manifest []byte    `json:",omitempty"`
	Roster   []contact `json:",omitempty"`
}

// A catalog says which rank of a run has which shards.
type catalog struct {
	Run       string
	Ranks     []contact
	Manifests [][]byte
}

// A fault is an error on the wire.
type fault struct{ Kind, Text string }

func faultOf(err error) *fault {
	if err == nil {
		return nil
	}
	f := &fault{Text: fmt.Sprintf("%.1000s", err)}
	if i := slices.IndexFunc(errs.Kinds, func(kind error) bool { return errors.Is(err, kind) }); i >= 0 {
		f.Kind = errs.Kinds[i].Error()
	}
	return f
}

func (f fault) Error() string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, f.Text)
}

func (f fault) Is(kind error) bool {
	return slices.Contains(errs.Kinds, kind) && kind.Error() == f.Kind
}
