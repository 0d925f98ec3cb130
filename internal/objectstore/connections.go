package objectstore

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
)

// idleConnections replaces the SDKs' 10, with which most parallel requests would dial afresh.
const idleConnections = 1024

// connections are those of a bucket's client. The SDKs have no way to close them.
type connections struct {
	open   sync.Map
	closed atomic.Bool
}

type connection struct {
	net.Conn
	of *connections
}

func (c *connection) Close() error {
	c.of.open.Delete(c)
	return c.Conn.Close()
}

// Track sets up a transport for many requests at once, and for its connections to close with the bucket.
func (b *Bucket) Track(t *http.Transport, dialer *net.Dialer) {
	t.MaxIdleConns, t.MaxIdleConnsPerHost = idleConnections, idleConnections
	if t.HTTP2 == nil { // without pings, every attempt would go by the same dead connection
		t.HTTP2 = &http.HTTP2Config{SendPingTimeout: b.config.StallTimeout / 2, PingTimeout: b.config.StallTimeout}
	}
	dial := t.DialContext
	if dial == nil || clofork.Installed() { // in libferry no transport has a dial function of a user's
		dial = clofork.Dialer(*dialer).DialContext
	}
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return b.connections.add(conn)
	}
}

func (all *connections) add(conn net.Conn) (net.Conn, error) {
	c := &connection{conn, all}
	all.open.Store(c, nil)
	if all.closed.Load() { // a dial can outlive its request
		return nil, errors.Join(errClosed, c.Close())
	}
	return c, nil
}

func (all *connections) close() {
	all.closed.Store(true)
	for c := range all.open.Range {
		_ = c.(*connection).Close()
	}
}
