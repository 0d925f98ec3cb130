package etcd

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
)

const (
	pingAfter   = 10 * time.Second // the least that gRPC allows
	pingTimeout = 5 * time.Second
	maxReply    = 256 << 20
)

// A member is one endpoint. It is dialed when first used.
//
// The client makes the connection, but its balancer, retries, watches and login are not used. The balancer
// keeps sending a share of the calls to a member that hangs. Its calls wait for a connection and then report
// only the deadline. Its watches resume at a revision that a wiped store may never reach. And it has the
// password hashed again for every stream.
type member struct {
	client  *clientv3.Client
	kv      clientv3.KV
	leases  pb.LeaseClient
	watches pb.WatchClient
	login   *login
	// certified says that it has asked for a certificate, and been shown one.
	certified *atomic.Bool
}

func newMember(endpoint string, cfg Config, loggedIn *atomic.Bool) (*member, error) {
	certified := new(atomic.Bool)
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint}, TLS: trackCertificate(cfg.TLS, certified), Logger: zap.NewNop(), MaxUnaryRetries: 1,
		DialKeepAliveTime: pingAfter, DialKeepAliveTimeout: pingTimeout,
		DialOptions: []grpc.DialOption{
			// Peers are dialed directly, and etcd is on their network. HTTPS_PROXY is for the world outside.
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return clofork.Dialer{}.DialContext(ctx, "tcp", address)
			}),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)),
			// By default, gRPC waits up to two minutes before it connects again.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: max(cfg.Timeout, defaultTimeout),
			}),
		},
	})
	if err != nil {
		return nil, err
	}
	conn := client.ActiveConnection()
	return &member{
		client: client, kv: clientv3.NewKVFromKVClient(pb.NewKVClient(conn), nil), certified: certified,
		leases: pb.NewLeaseClient(conn), watches: pb.NewWatchClient(conn), login: newLogin(pb.NewAuthClient(conn), cfg, loggedIn),
	}, nil
}
