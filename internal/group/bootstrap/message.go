package bootstrap

import (
	"bytes"
	"net"
	"net/netip"
	"time"

	"github.com/ferry-xfer/ferry/internal/wire"
)

const version = 1

// grace is how long a last message may take, once its sender has no other reason to stay.
const grace = 500 * time.Millisecond

// The messages that follow the handshake, in the framing of [wire.Send].
type (
	// An arrival is a rank's first message. Rank 0 answers with a refusal, or with a notice that has
	// its version.
	arrival struct {
		Version int `json:"version"`
		Rank    int `json:"rank"`
		Size    int `json:"size"`
		// Meeting is the run in rank 0's entry, whose port some other meeting may have by now.
		Meeting wire.InstanceID `json:"meeting,omitzero"`
	}
	// A report is a rank's part in a round, or its farewell.
	report struct {
		Contribution []byte   `json:"contribution,omitempty"`
		Failure      *failure `json:"failure,omitempty"`
		Leaving      string   `json:"leaving,omitempty"`
	}
	// A notice is from rank 0.
	notice struct {
		Version int        `json:"version,omitempty"`
		RootIP  netip.Addr `json:"root_ip,omitzero"`
		Roll    string     `json:"roll,omitempty"`    // whom the meeting is waiting for
		Agreed  *report    `json:"agreed,omitempty"`  // a round ends with one from each rank, in order
		Verdict *failure   `json:"verdict,omitempty"` // the last notice
	}
)

// The reasons for leaving.
const (
	closed    = "closed"
	cancelled = "cancelled"
	timedOut  = "timeout"
)

// encode lets many ranks be sent the same bytes.
func encode(notices ...notice) []byte {
	var encoded bytes.Buffer
	for _, n := range notices {
		_ = wire.Send(&encoded, n) // neither the encoding nor the buffer can fail
	}
	return encoded.Bytes()
}

// A line joins one rank to the host.
type line struct {
	net.Conn
	raw net.Conn
}

// hangUp skips TLS's closing alert, which could wait on the other end.
func (l line) hangUp() { _ = l.raw.Close() }

// rollInterval grows with the size, so that rank 0 sends at most 4000 rolls a second in all.
func rollInterval(size int) time.Duration {
	return max(20*time.Millisecond, time.Duration(size)*time.Second/4000)
}
