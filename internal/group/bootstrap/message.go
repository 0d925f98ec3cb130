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
	// A hello is a rank's first message. Rank 0 answers with a refusal, or with
	// an update that has its version.
	hello struct {
		Version int `json:"version"`
		Rank    int `json:"rank"`
		Size    int `json:"size"`
		// Instance is the one in rank 0's entry, whose port another bootstrap may
		// have by now.
		Instance wire.InstanceID `json:"meeting,omitzero"`
	}
	// A report is a rank's part in a round, or says why it is leaving.
	report struct {
		Contribution []byte   `json:"contribution,omitempty"`
		Failure      *failure `json:"failure,omitempty"`
		Leaving      string   `json:"leaving,omitempty"`
	}
	// An update is from rank 0.
	update struct {
		Version int        `json:"version,omitempty"`
		RootIP  netip.Addr `json:"root_ip,omitzero"`
		Status  string     `json:"roll,omitempty"`    // which ranks the server is waiting for
		Agreed  *report    `json:"agreed,omitempty"`  // a round ends with one from each rank, in order
		Outcome *failure   `json:"verdict,omitempty"` // the last update
	}
)

// The reasons for leaving.
const (
	closed    = "closed"
	cancelled = "cancelled"
	timedOut  = "timeout"
)

// encode lets many ranks be sent the same bytes.
func encode(updates ...update) []byte {
	var encoded bytes.Buffer
	for _, u := range updates {
		_ = wire.Send(&encoded, u) // neither the encoding nor the buffer can fail
	}
	return encoded.Bytes()
}

// A connection joins one rank to the server.
type connection struct {
	net.Conn
	raw net.Conn
}

// abort closes without TLS's closing alert, which could wait on the other end.
func (link connection) abort() { _ = link.raw.Close() }

// statusInterval grows with the size, so that rank 0 sends at most 4000
// statuses a second in all.
func statusInterval(size int) time.Duration {
	return max(20*time.Millisecond, time.Duration(size)*time.Second/4000)
}
