package s3

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
)

// idleConnections replaces the SDK's 10, with which most parallel requests would dial afresh.
const idleConnections = 1024

// connections are those of a bucket's client. The SDK has no way to close them.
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

// track returns a client that records its connections in all. One that is the caller's own is left as it is.
func (all *connections) track(client sdk.HTTPClient, stallTimeout time.Duration) sdk.HTTPClient {
	usual, ok := client.(*awshttp.BuildableClient)
	if !ok {
		return client
	}
	return usual.WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = idleConnections, idleConnections
		if t.HTTP2 == nil { // without pings, every attempt would go by the same dead connection
			t.HTTP2 = &http.HTTP2Config{SendPingTimeout: stallTimeout / 2, PingTimeout: stallTimeout}
		}
		dial := t.DialContext
		if clofork.Installed() { // then the client is the SDK's default, and has no dial function of a user's
			dial = clofork.Dialer(*usual.GetDialer()).DialContext
		}
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return all.add(conn)
		}
	})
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

func checkEndpoint(endpoint string) error {
	if u, err := url.Parse(endpoint); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return errors.New("Config.Endpoint must be a URL that starts with http:// or https://")
	}
	return nil
}
