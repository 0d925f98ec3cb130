package etcd

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

// A Change is an agent's joining or leaving.
type Change struct {
	Agent
	Left bool // false if it has joined
}

// Watch yields a join for each agent that is listed now, and then the joins and leaves as they happen. For one
// name these alternate, so a restart is a leave and then a join.
//
// After an outage, or if the reader falls far behind, it lists the agents again and yields the differences. An
// agent that came and went meanwhile is then not seen. It never queues changes without bound.
//
// Unless the loop is left, it ends with one error: the context's, [ferry.ErrClosed] or [ferry.ErrDenied].
func (d *Directory) Watch(ctx context.Context) iter.Seq2[Change, error] {
	s := d.store
	return func(yield func(Change, error) bool) {
		ctx, release := s.bind(ctx)
		defer release()
		known := make(agentSet)
		for u, err := range s.follow(ctx, s.everyAgent(), forever) {
			if err != nil {
				yield(Change{}, s.explain("watch agents", err))
				return
			}
			for _, change := range known.apply(s, u) {
				if s.ended(ctx) != nil {
					break // the error comes next
				}
				if !yield(change, nil) {
					return
				}
			}
		}
	}
}

// An agentSet is what a watcher has been told, by key.
type agentSet map[string]directory.Entry

func (r agentSet) apply(s *store, u update) (changes []Change) {
	leave := func(key string) {
		if old, ok := r[key]; ok {
			delete(r, key)
			changes = append(changes, Change{Agent{old.Name, old.Addresses}, true})
		}
	}
	if u.whole {
		missing := maps.Clone(r)
		for _, record := range u.records {
			delete(missing, string(record.Key))
		}
		for _, key := range slices.Sorted(maps.Keys(missing)) {
			leave(key)
		}
	}
	for _, record := range u.records {
		key := string(record.Key)
		e, ok := s.agentIn(record)
		if old := r[key]; ok && old.Instance == e.Instance && slices.Equal(old.Addresses, e.Addresses) {
			continue // a liveness check, its answer, or one that is listed again
		}
		leave(key)
		if ok {
			e.Key = nil
			r[key] = e
			changes = append(changes, Change{Agent{e.Name, slices.Clone(e.Addresses)}, false})
		}
	}
	return changes
}
