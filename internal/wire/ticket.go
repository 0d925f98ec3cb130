package wire

import (
	"encoding/base32"
	"encoding/base64"
	"net"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// An InstanceID names one lifetime of an agent. It is derived from the instance's public key.
type InstanceID [16]byte

// SocketID names the instance's socket in a socket directory.
func (id InstanceID) SocketID() string {
	return base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(id[:])
}

// A Ticket lets its holder connect to one instance of an agent.
type Ticket struct {
	Addresses []string
	Instance  InstanceID
	Key       [32]byte
}

// TicketPrefix is a ticket's first field, and its version.
const TicketPrefix = "ferry1"

// MaxAddresses is the most that one agent is known by.
const MaxAddresses = 32

// CredentialLength is that of a ticket's last field.
const CredentialLength = 64

// Encode returns the ticket as text. The addresses are left readable, so that they can be swapped
// for the near end of a port forward.
func (t Ticket) Encode() string {
	credential := base64.RawURLEncoding.EncodeToString(append(t.Instance[:], t.Key[:]...))
	return TicketPrefix + "/" + strings.Join(t.Addresses, ",") + "/" + credential
}

// LooksLikeTicket reports whether target is a ticket or a damaged one, and so must not be printed.
func LooksLikeTicket(target string) bool { return strings.Contains(target, "/") }

// IsAddress reports whether text is host:port. The port must be a number, or a ticket that has lost its
// slashes would pass, and be printed.
func IsAddress(text string) bool {
	_, port, splitErr := net.SplitHostPort(text)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return splitErr == nil && portErr == nil
}

// ParseTicket decodes a ticket. Its errors never quote it.
func ParseTicket(text string) (Ticket, error) {
	var t Ticket
	fields := strings.Split(text, "/")
	if len(fields) != 3 || fields[0] != TicketPrefix {
		return t, errs.New(errs.ErrDenied, "the ticket does not have the form %s/ADDRESSES/CREDENTIAL", TicketPrefix)
	}
	credential, err := base64.RawURLEncoding.DecodeString(fields[2])
	if err != nil || len(credential) != len(t.Instance)+len(t.Key) {
		return t, errs.New(errs.ErrDenied, "the ticket's credential is damaged or cut short")
	}
	copy(t.Key[:], credential[copy(t.Instance[:], credential):])
	t.Addresses = strings.Split(fields[1], ",")
	if len(t.Addresses) > MaxAddresses {
		return t, errs.New(errs.ErrDenied, "the ticket has more than %d addresses", MaxAddresses)
	}
	for _, address := range t.Addresses {
		if !IsAddress(address) {
			return t, errs.New(errs.ErrDenied, "an address in the ticket is not host:port")
		}
	}
	return t, nil
}
