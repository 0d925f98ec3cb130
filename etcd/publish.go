package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ferry-xfer/ferry/internal/base/clock"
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

const (
	renewalsPerLease = 3
	revokeTimeout    = time.Second
)

// grant makes sure that the publication's lease exists.
func (p *publication) grant(ctx context.Context, m *member) error {
	_, err := m.leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: p.lease, TTL: int64(p.store.config.Lease / time.Second)})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrLeaseExist) {
		return nil
	}
	return err
}

// keepRenewing does not look at the outcome: a lease that is lost takes the entry with it, which maintain sees.
func (p *publication) keepRenewing(ctx context.Context) {
	interval := p.store.config.Lease / renewalsPerLease
	for pause := jittered(interval); clock.Sleep(ctx, pause); {
		began := time.Now()
		_ = p.store.retry(ctx, interval, p.renew) // its timeout ends before its pauses have grown long
		pause = interval - time.Since(began)
	}
}

func (p *publication) renew(ctx context.Context, m *member) error {
	stream, err := m.leases.LeaseKeepAlive(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: p.lease}) // Recv has the cause
	_ = stream.CloseSend()
	// Reading to the end lets etcd finish the stream. It logs one that is cancelled.
	for range 2 {
		_, err = stream.Recv()
		if err != nil {
			break
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// revoke deletes the lease, and with it the entry if that is still ours.
func (p *publication) revoke() error {
	return p.store.retry(context.Background(), revokeTimeout, func(ctx context.Context, m *member) error {
		_, err := m.leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: p.lease})
		if errors.Is(rpctypes.Error(err), rpctypes.ErrLeaseNotFound) {
			return nil
		}
		return err
	})
}

// maintain keeps the entry in place, and answers liveness checks, until the context ends.
func (p *publication) maintain(ctx context.Context) {
	h := maintainer{publication: p}
	for pause := lastPause; ; pause = min(2*pause, max(lastPause, p.store.config.Lease/2)) {
		err := h.followEntry(ctx)
		if ctx.Err() != nil {
			return
		}
		if h.state == listed {
			pause = lastPause
		}
		if h.enter(unreachable) {
			p.log.Warn("the entry in etcd cannot be kept up; still trying", "error", p.store.explain("keep the entry", err))
		}
		clock.Sleep(ctx, jittered(pause))
	}
}

// A maintainer remembers a publication's state, so as to log each change once.
type maintainer struct {
	*publication
	state entryState
}

type entryState int

const (
	listed entryState = iota
	lost
	displaced
	unreachable
)

// enter reports whether the state is new.
func (h *maintainer) enter(state entryState) bool {
	changed := h.state != state
	h.state = state
	return changed
}

// followEntry acts on each change to the key, until something fails.
func (h *maintainer) followEntry(ctx context.Context) error {
	s := h.store
	for record, err := range s.followKey(ctx, h.key, s.config.Timeout) {
		switch {
		case err != nil:
		case record == nil:
			if h.enter(lost) {
				h.log.Warn("the entry has gone from etcd; publishing it again")
			}
			// A wipe sends every agent here at once.
			clock.Sleep(ctx, rand.N(min(s.config.Lease/10, time.Second)))
			_, err = h.claim(ctx) // the next record shows who has won
		case record.Lease != h.lease:
			if h.enter(displaced) {
				h.log.Error("another instance has taken the name in etcd; this one cannot be found until the name is free again")
			}
		default:
			if h.enter(listed) {
				h.log.Info("the entry is in etcd again")
			}
			err = h.answerLivenessCheck(ctx, record)
		}
		if err != nil {
			return err
		}
	}
	panic("followKey ends only with an error")
}

// A lease's time to live says nothing of its holder, since a new leader renews every lease. So a holder is asked.
//
// A liveness check writes the key again with the same value and lease, which only raises etcd's count of its writes. The
// holder sees that this no longer matches the stamp in the value, and answers with a new stamp. No other key is
// needed, and neither side has anything to remember across an outage.

// checkLiveness waits until the key's holder answers, or the key no longer has a record that is theirs. A record with
// no lease counts as answered, since it would never go.
func (s *store) checkLiveness(ctx context.Context, key string, timeout time.Duration, theirs func(*mvccpb.KeyValue) bool) (answered bool, err error) {
	var first *mvccpb.KeyValue
	for record, err := range s.followKey(ctx, key, timeout) {
		switch {
		case err != nil || record == nil || !theirs(record):
			return false, err
		case record.Lease == 0:
			return true, nil
		case first == nil:
			first = record
			if err := s.rewrite(ctx, timeout, record, "", clientv3.WithIgnoreValue()); err != nil {
				return false, err
			}
		case !bytes.Equal(record.Value, first.Value):
			return true, nil
		}
	}
	panic("followKey ends only with an error")
}

// answerLivenessCheck answers the checks that the publication's own record shows, if any.
func (p *publication) answerLivenessCheck(ctx context.Context, record *mvccpb.KeyValue) error {
	if string(record.Value) == encode(p.entry, record.Version) {
		return nil
	}
	return p.store.rewrite(ctx, p.store.config.Timeout, record, encode(p.entry, record.Version+1))
}

// rewrite does nothing if the record has changed. That change is then on its way to every follower, and serves
// as well as a check.
func (s *store) rewrite(ctx context.Context, timeout time.Duration, record *mvccpb.KeyValue, value string, options ...clientv3.OpOption) error {
	key := string(record.Key)
	return s.retry(ctx, timeout, func(ctx context.Context, m *member) error {
		_, err := m.kv.Txn(ctx).If(
			clientv3.Compare(clientv3.ModRevision(key), "=", record.ModRevision),
			clientv3.Compare(clientv3.LeaseValue(key), "=", record.Lease), // revisions repeat after a wipe
		).Then(clientv3.OpPut(key, value, append(options, clientv3.WithIgnoreLease())...)).Commit()
		return err
	})
}
