package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

// A Listing makes the root a name. Rank 0 listens on any port, and publishes
// that in a directory during the bootstrap. If the ranks have no secret or TLS,
// it generates a secret and publishes that too. Unless the directory is
// private, that secret admits only ranks on its own host.
type Listing struct {
	Directory directory.Directory
	Listen    string   // only its host counts; the default is every interface
	Advertise []string // only their hosts count
	Logger    *slog.Logger
}

// describe returns rank 0's entry, but for its addresses.
func (c *Config) describe() directory.Entry {
	e := directory.Entry{Kind: directory.Groups, Name: c.Root}
	rand.Read(e.Instance[:])
	if !c.hasCredential() {
		e.Key = handshake.NewKey(c.Listing.Directory.Private())
	}
	return e
}

func (link *Listing) listenAddress() string {
	host, _, _ := net.SplitHostPort(link.Listen) // a bad one fails the rank's first step, which every rank hears of
	return net.JoinHostPort(host, "0")
}

func (link *Listing) publish(ctx context.Context, e directory.Entry, listener net.Addr) (withdraw func(), err error) {
	var hosts []string
	for _, address := range link.Advertise {
		host, _, splitErr := hostaddr.Split(address)
		hosts, err = append(hosts, host), errors.Join(err, splitErr)
	}
	if err == nil {
		e.Addresses, err = hostaddr.Of(listener, hosts)
	}
	if err != nil {
		return nil, err
	}
	return link.Directory.Publish(ctx, e, link.Logger)
}

// locate returns where rank 0 is. It gives the configuration the entry's key, if there is one.
func (c *Config) locate(ctx context.Context) (directory.Entry, error) {
	if c.Listing == nil {
		return directory.Entry{Addresses: []string{c.Root}}, nil
	}
	e, err := c.Listing.Directory.Find(ctx, directory.Groups, c.Root)
	switch {
	case err != nil:
	case e.Key == nil && !c.hasCredential():
		err = errs.New(errs.ErrDenied, "rank 0 has a secret or TLS, and this rank has neither: set FERRY_SECRET here too")
	case c.hasCredential(): // a rank that has its own trusts no other
	case !handshake.IsLocal(e.Key) && !c.Listing.Directory.Private(): // anyone may have put it there
		err = errs.New(errs.ErrDenied,
			"the directory asks for no login or certificate, so its secret for other hosts is not trusted: set FERRY_SECRET to the same value on every rank")
	default:
		c.Secret = e.Key
	}
	return e, err
}
