package handshake

import (
	"cmp"
	"crypto/tls"
	"net"

	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is what crosses in the clear. The dialer does not wait for the acceptor's preamble, so one round trip carries
// the preambles, the challenge and, if the dialer asks for it, the start of TLS.

// openAsAcceptor returns the channel binding, which is empty without TLS.
func (c *Conn) openAsAcceptor(challenge wire.Challenge) (binding []byte, err error) {
	ours := c.policy.preamble(c.raw)
	if _, err := c.raw.Write(ours.Append(nil)); err != nil {
		return nil, err
	}
	theirs, err := wire.ReceivePreamble(c.raw)
	if err != nil {
		return nil, err
	}
	config, err := c.policy.choose(ours, theirs)
	if err == nil {
		err = wire.Send(c.raw, challenge)
	}
	if err != nil || config == nil {
		return nil, err
	}
	return c.secure(tls.Server, config, &transport.Underlay{Conn: c.raw})
}

func (c *Conn) openAsDialer() (challenge wire.Challenge, binding []byte, err error) {
	ours := c.policy.preamble(c.raw)
	config, err := c.policy.choose(ours, ours)
	if err != nil {
		return challenge, nil, err
	}
	o := &opener{Conn: c.raw, unsent: ours.Append(nil), receive: func() error {
		theirs, err := wire.ReceivePreamble(c.raw)
		if err == nil {
			config, err = c.policy.choose(ours, theirs)
		}
		if err == nil {
			challenge, err = wire.Receive[wire.Challenge](c.raw)
		}
		if wire.IsRefusal(err) { // no agent sends one here, and anyone could
			return wire.Violation("a refusal in place of the challenge")
		}
		return err
	}}
	if config == nil { // only the acceptor's preamble can tell whether TLS follows
		if _, err := o.Write(nil); err != nil {
			return challenge, nil, err
		}
		if err := o.receiveOnce(); err != nil || config == nil {
			return challenge, nil, err
		}
	}
	binding, err = c.secure(tls.Client, config, &transport.Underlay{Conn: o, Dialed: true})
	return challenge, binding, cmp.Or(o.failure, err)
}

// secure runs TLS's handshake and then puts the underlay straight on the connection.
func (c *Conn) secure(wrap func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config, underlay *transport.Underlay) (binding []byte, err error) {
	secure := wrap(underlay, config)
	binding, err = secureChannel(secure)
	c.Conn, underlay.Conn = secure, c.raw
	return binding, err
}

// An opener puts the dialer's preamble in front of its first write, and takes the acceptor's opening before its first read.
// With one write, an agent of another version cannot reset the connection before its preamble has been asked for.
type opener struct {
	net.Conn
	unsent  []byte
	receive func() error
	failure error // of receive
}

func (o *opener) Write(p []byte) (int, error) {
	preamble := len(o.unsent)
	n, err := o.Conn.Write(append(o.unsent, p...))
	o.unsent = nil
	return max(n-preamble, 0), err
}

func (o *opener) receiveOnce() error {
	if o.receive != nil {
		o.failure, o.receive = o.receive(), nil
	}
	return o.failure
}

func (o *opener) Read(p []byte) (int, error) {
	if err := o.receiveOnce(); err != nil {
		return 0, err
	}
	return o.Conn.Read(p)
}
