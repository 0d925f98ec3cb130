package etcd

import (
	"context"
	"errors"
	"iter"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// A watch is started again this often, in case it has stalled on a connection that is sound, as it can behind
// a proxy. One key costs little to read again.
const (
	leasesPerKeyWatch = 3
	rangeWatchLife    = time.Minute
)

// An update is a change to a key range.
type update struct {
	whole   bool               // these are all of its records, and any other has gone
	records []*mvccpb.KeyValue // in order; one that was deleted has version 0
}

func (m *member) list(ctx context.Context, keys keyRange) (*pb.RangeResponse, error) {
	reply, err := m.kv.Get(ctx, keys.first, clientv3.WithRange(keys.end))
	return (*pb.RangeResponse)(reply), err
}

// follow yields a key range's records and then their changes, and starts again whenever the watch breaks. It carries
// no revision from one watch to the next, so compaction and a wiped store need no care. It reads no further
// than its caller, and gRPC's flow control bounds what waits.
//
// It ends with an error if the context ends, or if it cannot start for as long as its timeout.
func (s *store) follow(ctx context.Context, keys keyRange, timeout time.Duration) iter.Seq2[update, error] {
	return func(yield func(update, error) bool) {
		for {
			var w *watch
			err := s.retry(ctx, timeout, func(try context.Context, m *member) (err error) {
				w, err = s.beginWatch(ctx, try, m, keys)
				return err
			})
			if err != nil {
				yield(update{}, err)
				return
			}
			if !w.relay(yield) {
				return
			}
			clock.Sleep(ctx, jittered(firstPause))
		}
	}
}

// followKey is follow for one key. It yields the latest record, or nil if there is none.
func (s *store) followKey(ctx context.Context, key string, timeout time.Duration) iter.Seq2[*mvccpb.KeyValue, error] {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		for u, err := range s.follow(ctx, keyRange{first: key}, timeout) {
			var latest *mvccpb.KeyValue
			if n := len(u.records); n > 0 && u.records[n-1].Version > 0 {
				latest = u.records[n-1]
			}
			if !yield(latest, err) {
				return
			}
		}
	}
}

// A watch is a listing, and the stream of what has happened since.
type watch struct {
	listing *pb.RangeResponse
	stream  pb.Watch_WatchClient
	cancel  context.CancelFunc
}

// beginWatch sets up, within try, a watch that lasts within ctx. It watches first and lists second. The other
// way round, a store that was wiped in between would be asked for a revision of its future, and stay silent.
func (s *store) beginWatch(ctx, try context.Context, m *member, keys keyRange) (_ *watch, err error) {
	life := rangeWatchLife
	if keys.end == "" {
		life = leasesPerKeyWatch * max(s.config.Lease, 2*time.Second)
	}
	headers, _ := metadata.FromOutgoingContext(try)
	ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(ctx, headers), jittered(life))
	defer context.AfterFunc(try, cancel)()
	defer func() {
		if err != nil {
			cancel()
		}
	}()

	stream, err := m.watches.Watch(ctx)
	if err != nil {
		return nil, err
	}
	request := &pb.WatchCreateRequest{Key: []byte(keys.first), RangeEnd: []byte(keys.end)}
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}) // Recv has the cause
	created, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	// A refused watch does not say whether its token was stale, and a refused listing does.
	listing, err := m.list(try, keys)
	if err != nil {
		return nil, err
	}
	if created.Canceled {
		return nil, errors.New("a watch was refused: " + created.CancelReason)
	}
	return &watch{listing, stream, cancel}, nil
}

// relay yields until the watch breaks, and reports whether more is wanted.
func (w *watch) relay(yield func(update, error) bool) bool {
	defer w.cancel()
	listed, records := w.listing.GetHeader().GetRevision(), w.listing.Kvs
	w.listing = nil
	if !yield(update{true, records}, nil) {
		return false
	}
	for {
		reply, err := w.stream.Recv()
		if err != nil || reply.Canceled {
			return true
		}
		var u update
		for _, event := range reply.Events {
			if event.Kv.GetModRevision() > listed {
				u.records = append(u.records, event.Kv)
			}
		}
		if len(u.records) > 0 && !yield(u, nil) {
			return false
		}
	}
}
