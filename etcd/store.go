package etcd

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/ferry-xfer/ferry/internal/directory"
	"github.com/ferry-xfer/ferry/internal/errs"
)

const (
	pingAfter   = 10 * time.Second // the least that gRPC allows
	pingTimeout = 5 * time.Second
	maxReply    = 256 << 20
)

var errClosed = errs.New(errs.ErrClosed, "the directory has been closed")

// A store is the directory as the engine sees it.
//
// The client connects and balances, but its calls, watches and login are not used. Its calls wait for a
// connection and then report only the deadline. Its watches resume by themselves, at a revision that a wiped
// store may never reach. And it has the password hashed again for every stream.
type store struct {
	config  Config
	client  *clientv3.Client
	kv      clientv3.KV
	leases  pb.LeaseClient
	watches pb.WatchClient
	login   *login

	ctx          context.Context // ends on close
	cancel       context.CancelFunc
	mu           sync.Mutex // orders new publications with close
	publications sync.WaitGroup
	closeOnce    sync.Once
}

func openStore(ctx context.Context, cfg Config) (*store, error) {
	client, err := clientv3.New(clientv3.Config{
		Endpoints: cfg.Endpoints, TLS: cfg.TLS, Logger: zap.NewNop(), MaxUnaryRetries: 1,
		DialKeepAliveTime: pingAfter, DialKeepAliveTimeout: pingTimeout,
		DialOptions: []grpc.DialOption{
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
	s := &store{
		config: cfg, client: client, kv: clientv3.NewKVFromKVClient(pb.NewKVClient(conn), nil),
		leases: pb.NewLeaseClient(conn), watches: pb.NewWatchClient(conn), login: newLogin(pb.NewAuthClient(conn), cfg),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if err := s.probe(ctx); err != nil {
		_ = s.close() // the first error is the one to report
		return nil, err
	}
	return s, nil
}

// probe makes a read that needs a quorum and the right to read entries.
func (s *store) probe(ctx context.Context) error {
	return s.retryUnless(ctx, s.config.Timeout, isDeniedOrUntrusted, func(ctx context.Context) error {
		_, err := s.list(ctx, span{first: s.key(directory.Agents, "")})
		return err
	})
}

func (s *store) close() (err error) {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.cancel()
		s.mu.Unlock()
		s.publications.Wait()
		err = s.client.Close()
	})
	return err
}

// bind returns a context that ends with the store too.
func (s *store) bind(ctx context.Context) (bound context.Context, release func()) {
	bound, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.ctx, cancel)
	if s.ctx.Err() != nil {
		cancel()
	}
	return bound, func() { stop(); cancel() }
}

// ended returns why work under a bound context must stop, if it must.
func (s *store) ended(ctx context.Context) error {
	if s.ctx.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

func (s *store) explain(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s in etcd at %s: %w", operation, strings.Join(s.config.Endpoints, ","), err)
}
