package etcd

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

// leasesToExpire is how many of its own leases a dead holder's entry may last. Each new leader gives it another.
const leasesToExpire = 4

// A publication keeps one entry in etcd.
type publication struct {
	store *store
	entry directory.Entry
	key   string
	log   *slog.Logger
	// lease is chosen here and kept for good. So a grant can be repeated, a record is ours exactly if it has
	// this lease, and revoking it cannot touch another's.
	lease int64
}

// Publish implements [directory.Directory].
func (s *store) Publish(ctx context.Context, e directory.Entry, log *slog.Logger) (withdraw func(), err error) {
	key := s.key(e.Kind, e.Name)
	p := &publication{s, e, key, log.With("key", key), 1 + rand.Int64N(math.MaxInt64)}
	withdraw, err = p.start(ctx)
	return withdraw, s.explain(fmt.Sprintf("publish %q", key), err)
}

func (p *publication) start(ctx context.Context) (withdraw func(), err error) {
	s := p.store
	if _, err := decode(p.entry.Kind, p.entry.Name, []byte(encode(p.entry, math.MaxInt64))); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(s.ctx)
	acquired, gone := make(chan error, 1), make(chan struct{})
	withdraw = func() { end(); <-gone }

	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		end()
		return nil, errClosed
	}
	s.publications.Go(func() {
		defer close(gone)
		p.run(ctx, life, acquired)
	})
	s.mu.Unlock()

	if err := <-acquired; err != nil {
		withdraw()
		return nil, err
	}
	return withdraw, nil
}

// run acquires the name within call, holds it within life, and gives it up.
func (p *publication) run(call, life context.Context, acquired chan<- error) {
	var renewing sync.WaitGroup
	renewing.Go(func() { p.keepRenewing(life) })
	call, release := p.store.bind(call)
	err := p.acquire(call)
	release()
	acquired <- err
	if err == nil {
		p.maintain(life)
	}
	renewing.Wait()
	if revokeErr := p.revoke(); revokeErr != nil && err == nil {
		p.log.Warn("the entry could not be withdrawn from etcd, and stays until its lease runs out", "error", revokeErr)
	}
}

func (p *publication) acquire(ctx context.Context) error {
	for {
		other, err := p.claim(ctx)
		if err != nil || other == nil {
			return err
		}
		if err := p.awaitExpiry(ctx, other); err != nil {
			return err
		}
	}
}

// claim writes the entry if the name is free. If another has the name, it returns their record.
func (p *publication) claim(ctx context.Context) (other *mvccpb.KeyValue, err error) {
	s := p.store
	err = s.retry(ctx, s.config.Timeout, func(ctx context.Context, m *member) error {
		if err := p.grant(ctx, m); err != nil {
			return err
		}
		reply, err := m.kv.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(p.key), "=", 0)).
			Then(clientv3.OpPut(p.key, encode(p.entry, 1), clientv3.WithLease(clientv3.LeaseID(p.lease)))).
			Else(clientv3.OpGet(p.key)).Commit()
		if err != nil {
			return err
		}
		for _, response := range reply.Responses {
			for _, record := range response.GetResponseRange().GetKvs() {
				if record.Lease != p.lease { // or an earlier try took effect
					other = record
				}
			}
		}
		return nil
	})
	return other, err
}

// awaitExpiry waits for a dead holder's record to go, and fails with ErrExists if it will not.
func (p *publication) awaitExpiry(ctx context.Context, other *mvccpb.KeyValue) error {
	s := p.store
	if other.Lease == 0 {
		return errs.New(errs.ErrExists, "the key has no lease, so Ferry did not write it, and it stays until it is deleted")
	}
	var lease time.Duration
	err := s.retry(ctx, s.config.Timeout, func(ctx context.Context, m *member) error {
		reply, err := m.leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: other.Lease})
		lease = time.Duration(min(reply.GetGrantedTTL(), int64(maxLease/time.Second))) * time.Second
		return err
	})
	if err != nil {
		return err
	}
	limit := leasesToExpire*lease + s.config.Timeout
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	live, err := s.checkLiveness(waiting, p.key, s.config.Timeout, func(record *mvccpb.KeyValue) bool { return record.Lease == other.Lease })
	switch {
	case live:
		return errs.New(errs.ErrExists, "the name has a live holder")
	case err != nil && waiting.Err() != nil && ctx.Err() == nil:
		return errs.New(errs.ErrExists, "the name's holder has neither answered nor lost its lease in %v", limit)
	}
	return err
}
