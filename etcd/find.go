package etcd

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

// Find implements [directory.Directory]. Its errors leave the name to the caller, who may not want it printed.
func (s *store) Find(ctx context.Context, kind directory.Kind, name string) (directory.Entry, error) {
	if err := directory.CheckName(name); err != nil {
		return directory.Entry{}, err
	}
	ctx, release := s.bind(ctx)
	defer release()
	var e directory.Entry
	var record *mvccpb.KeyValue
	var err error
	for record, err = range s.followKey(ctx, s.key(kind, name), forever) {
		if record != nil {
			e, err = decode(kind, name, record.Value)
			break
		}
	}
	return e, s.explain(fmt.Sprintf("wait for the name under %q", s.key(kind, "")), err)
}

// IsLive implements [directory.Directory].
func (s *store) IsLive(ctx context.Context, e directory.Entry) (bool, error) {
	ctx, release := s.bind(ctx)
	defer release()
	live, err := s.checkLiveness(ctx, s.key(e.Kind, e.Name), forever, func(record *mvccpb.KeyValue) bool {
		listed, err := decode(e.Kind, e.Name, record.Value)
		return err == nil && listed.Instance == e.Instance
	})
	return live, s.explain("wait for its entry to be confirmed or to expire", err)
}
