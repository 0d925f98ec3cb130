package etcd

import (
	"bytes"
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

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
