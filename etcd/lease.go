package etcd

import (
	"context"
	"errors"
	"io"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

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
