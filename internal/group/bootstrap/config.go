package bootstrap

import (
	"crypto/tls"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// The limits of a bootstrap.
const (
	MaxSize         = 4096
	MaxContribution = 4 << 10
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A Config is one rank's settings. A Size of 1 needs no Root, Secret or TLS.
type Config struct {
	Rank, Size int
	Root       string   // rank 0's host:port, or the path of its Unix socket if it starts with "/"
	Listing    *Listing // if not nil, Root is a name
	Secret     []byte
	TLS        *tls.Config
	Encryption handshake.Encryption
	Timeout    time.Duration // for the whole bootstrap; if zero, only the context bounds it

	policy handshake.Policy // made from TLS and Encryption
}

func (c Config) check() error {
	switch {
	case c.Size < 1:
		return errs.New(errs.ErrRange, "a size of %d is less than 1", c.Size)
	case c.Size > MaxSize:
		return errs.New(errs.ErrLimit, "a size of %d is more than %d", c.Size, MaxSize)
	case c.Rank < 0 || c.Rank >= c.Size:
		return errs.New(errs.ErrRange, "rank %d is not from 0 to %d", c.Rank, c.Size-1)
	case c.Size == 1:
		return nil
	case handshake.CheckSecret(c.Secret) != nil:
		return handshake.CheckSecret(c.Secret)
	case c.Listing != nil:
		return directory.CheckName(c.Root)
	case strings.HasPrefix(strings.TrimSpace(c.Root), wire.TicketPrefix+"/"): // not to be quoted
		return errs.New(errs.ErrNotFound, "the root is a ticket, and ranks meet at an address or a name")
	case c.network() == "unix" && len(c.Root) > socketdir.MaxPath:
		return errs.New(errs.ErrLimit, "the root %q is longer than the %d bytes that fit in a socket's address", c.Root, socketdir.MaxPath)
	case c.network() == "tcp" && (!wire.IsAddress(c.Root) || strings.HasSuffix(c.Root, ":0")):
		return errs.New(errs.ErrNotFound, "the root %q is not host:port with a fixed port, the absolute path of a socket or, given a directory, a name with no slash", c.Root)
	case !c.hasCredential():
		return errs.New(errs.ErrDenied, "%d ranks need a secret or TLS to recognise each other", c.Size)
	}
	return nil
}

func (c Config) hasCredential() bool {
	_, ok := handshake.OwnCredential(c.Secret, c.TLS)
	return ok
}

func (c Config) network() string {
	if strings.HasPrefix(c.Root, "/") {
		return "unix"
	}
	return "tcp"
}

func (c Config) credential() handshake.Credential {
	credential, _ := handshake.OwnCredential(c.Secret, c.TLS)
	return credential
}

// listenAddress widens a name to every interface, since a host often resolves its own to 127.0.1.1.
func listenAddress(root string) string {
	host, port, _ := net.SplitHostPort(root)
	if _, err := netip.ParseAddr(host); err == nil || strings.EqualFold(host, "localhost") {
		return root
	}
	return ":" + port
}

func ipOf(address net.Addr) netip.Addr {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return loopback
}
