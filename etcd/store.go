package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

var errClosed = errs.New(errs.ErrClosed, "the directory has been closed")

// A store is the directory as the engine sees it.
type store struct {
	config  Config
	members []*member
	current atomic.Uint64 // calls go to this member, modulo their number, until it fails one
	// loggedIn says that the latest login, at any member, was given a token.
	loggedIn atomic.Bool

	ctx          context.Context // ends on close
	cancel       context.CancelFunc
	mu           sync.Mutex // orders new publications with close
	publications sync.WaitGroup
	closeOnce    sync.Once
}

func openStore(ctx context.Context, cfg Config) (*store, error) {
	s := &store{config: cfg}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.current.Store(uint64(rand.N(len(cfg.Endpoints)))) // so that processes spread over the members
	for _, endpoint := range cfg.Endpoints {
		m, err := newMember(endpoint, cfg, &s.loggedIn)
		if err != nil {
			return nil, errors.Join(err, s.close())
		}
		s.members = append(s.members, m)
	}
	if err := s.probe(ctx); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// probe makes a read that needs a quorum and the right to read entries.
func (s *store) probe(ctx context.Context) error {
	return s.retryUnless(ctx, s.config.Timeout, isUntrusted, func(ctx context.Context, m *member) error {
		_, err := m.list(ctx, keyRange{first: s.key(directory.Agents, "")})
		return err
	})
}

func (s *store) close() (err error) {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.cancel()
		s.mu.Unlock()
		s.publications.Wait()
		for _, m := range s.members {
			err = errors.Join(err, m.client.Close())
		}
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
