package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"
)

const (
	magic      = "FERRY"
	maxMessage = 16 << 10
)

// A Preamble opens every connection, in the clear, so that a mismatch has a clear error.
type Preamble struct {
	Certificates bool // the sender demands mutual TLS
	Encrypt      bool // the sender asks for TLS, with or without certificates
}

// The bits of a preamble's flags.
const (
	flagCertificates = 1 << iota
	flagEncrypt
)

// Append encodes the preamble.
func (p Preamble) Append(b []byte) []byte {
	var flags byte
	if p.Certificates {
		flags |= flagCertificates
	}
	if p.Encrypt {
		flags |= flagEncrypt
	}
	return le.AppendUint16(append(append(b, magic...), flags), Version)
}

// ReceivePreamble reads the other end's.
func ReceivePreamble(r io.Reader) (Preamble, error) {
	preamble := Preamble{}.Append(nil)
	if _, err := io.ReadFull(r, preamble); err != nil {
		return Preamble{}, err
	}
	switch version := le.Uint16(preamble[len(magic)+1:]); {
	case string(preamble[:len(magic)]) != magic:
		return Preamble{}, Violation("the other end is not a Ferry agent")
	case version != Version:
		return Preamble{}, Violation("the other agent speaks wire version %d, and this one speaks %d", version, Version)
	}
	flags := preamble[len(magic)]
	return Preamble{flags&flagCertificates != 0, flags&flagEncrypt != 0}, nil
}

// The messages that set up a link, in the order in which they are sent.
type (
	// Challenge follows the acceptor's preamble, in the clear.
	Challenge struct {
		Nonce []byte `json:"nonce"`
	}
	// Hello proves that the dialer holds a credential.
	Hello struct {
		Credential string `json:"credential"`
		Setup      string `json:"setup,omitempty"` // which set-up or link an extra stream belongs to
		Nonce      []byte `json:"nonce"`
		Proof      []byte `json:"proof"`
	}
	// Welcome proves that the acceptor holds it too.
	Welcome struct {
		Proof []byte `json:"proof"`
	}
	// Identity says who its sender is. The acceptor's comes first.
	Identity struct {
		Name        string        `json:"name"`
		PeerTimeout time.Duration `json:"peer_timeout_ns"`
		PublicKey   []byte        `json:"public_key"`
		Signature   []byte        `json:"signature"`
	}
	// Transports follows the acceptor's Identity, so that the dialer proposes none that is sure to fail.
	Transports struct {
		List   []Transport `json:"list"`
		Beacon bool        `json:"beacon,omitempty"` // the acceptor has one
		// Interfaces are those that the dialer may reach the acceptor's port by.
		Interfaces Interfaces `json:"interfaces,omitzero"`
	}
	// Interfaces describes one end of a connection between two hosts.
	Interfaces struct {
		At    netip.AddrPort `json:"at"`              // the connection's address there
		Named bool           `json:"named,omitempty"` // the user has chosen them
		List  []Interface    `json:"list"`
	}
	// An Interface is one of those.
	Interface struct {
		Addresses []netip.Prefix `json:"addresses"`
		Megabits  int            `json:"megabits,omitempty"`
	}
	// A Transport is one of those. Its Status is why the acceptor cannot use it, if it is not StatusOK.
	Transport struct {
		Name   string `json:"name"`
		Status Status `json:"status,omitempty"`
		Detail string `json:"detail,omitempty"`
	}
	// Join asks for a link, in a new session if Session is empty.
	Join struct {
		Session string `json:"session,omitempty"`
		Linked  bool   `json:"linked,omitempty"` // the dialer has a link, and only asks if the session stands
		// Returning is a session that the dialer has lost. It then wants a new one only if the acceptor has not closed the peer.
		Returning string `json:"returning,omitempty"`
		Try       *Try   `json:"try,omitempty"` // the first, which so needs no round trip of its own
	}
	// Joined answers Join.
	Joined struct {
		Retry   bool   `json:"retry,omitempty"`  // the acceptor is dialing too, and goes first
		Gone    bool   `json:"gone,omitempty"`   // the session has ended
		Closed  bool   `json:"closed,omitempty"` // with Gone: the acceptor knows of none with the dialer, so it has closed the peer
		Session string `json:"session,omitempty"`
	}
	// Try proposes a transport. The acceptor answers with an Offer, the dialer with Ready, and the
	// acceptor with Ready. A refusal in place of any of these ends the attempt. On TCP, frames follow the Offer.
	Try struct {
		Transport string `json:"transport"`
		Fallback  string `json:"fallback,omitempty"`  // why no transport before it was taken
		MaxLanes  int    `json:"max_lanes,omitempty"` // on TCP, the dialer's limit
		Rails     int    `json:"rails,omitempty"`     // on TCP, how many the dialer has found, if several
	}
	// Offer is what the dialer needs to reach the acceptor's end of a transport.
	Offer struct {
		Address  string `json:"address,omitempty"`
		Setup    string `json:"setup"`               // new for each Try, so that a late stream of one cannot join the next
		MaxLanes int    `json:"max_lanes,omitempty"` // on TCP, the link's limit
	}
	// Ready says that the sender's end of the link, or of an added lane, works.
	Ready struct{}
)

type envelope struct {
	Status Status `json:"status,omitempty"`
	Detail string `json:"detail,omitempty"`
	Body   any    `json:"body,omitempty"`
}

// A Refusal is a failure that the other side sent in place of a message. The connection is still
// in step.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// IsRefusal reports whether err came from the other side, rather than from the connection.
func IsRefusal(err error) bool { return errors.As(err, new(Refusal)) }

// Send writes a set-up message.
func Send(w io.Writer, message any) error { return send(w, envelope{Body: message}) }

// Refuse writes cause in place of a message.
func Refuse(w io.Writer, cause error) error {
	status, detail := EncodeFailure(cause)
	return send(w, envelope{Status: status, Detail: detail})
}

func send(w io.Writer, e envelope) error {
	text, err := json.Marshal(e)
	if err != nil {
		return fmt.Errorf("encoding a set-up message: %w", err)
	}
	_, err = w.Write(append(le.AppendUint32(nil, uint32(len(text))), text...))
	return err
}

// Receive reads one set-up message, and not a byte more.
func Receive[M any](r io.Reader) (message M, err error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return message, err
	}
	size := le.Uint32(prefix[:])
	if size > maxMessage {
		return message, Violation("a set-up message of %d bytes", size)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return message, err
	}
	e := envelope{Body: &message}
	if err := json.Unmarshal(text, &e); err != nil {
		return message, Violation("a malformed set-up message: %w", err)
	}
	if e.Status != StatusOK {
		return message, Refusal{ParseFailure(e.Status, e.Detail)}
	}
	return message, nil
}
