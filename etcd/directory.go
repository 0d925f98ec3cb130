package etcd

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

type handle = hook.To[directory.Directory]

// A Directory is a connection to etcd, for [ferry.Config.Directory]. Any number of agents may use
// one, and its methods are safe for concurrent use.
type Directory struct {
	handle
	store *store
}

var _ ferry.Directory = (*Directory)(nil)

// An Agent is one that is listed in a directory.
type Agent struct {
	Name      string
	Addresses []string // each is host:port
}

// Open connects to etcd, logs in and reads under the prefix, or fails and leaves nothing behind. A refused
// certificate, password or permission is [ferry.ErrDenied]. The context governs only the call.
func Open(ctx context.Context, cfg Config) (*Directory, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("open etcd: %w", err)
	}
	s, err := openStore(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("open etcd at %s: %w", strings.Join(cfg.Endpoints, ","), err)
	}
	return &Directory{hook.New[directory.Directory](s), s}, nil
}

// Names returns the names of [Directory.Agents], as weights.Discovery.Find does.
func (d *Directory) Names(ctx context.Context) (names []string, err error) {
	agents, err := d.Agents(ctx)
	for _, agent := range agents {
		names = append(names, agent.Name)
	}
	return names, err
}

// Agents returns those that are listed now, in order of name. One that has died stays until its lease runs
// out. Entries that are damaged, or of a later format, are left out.
func (d *Directory) Agents(ctx context.Context) ([]Agent, error) {
	s := d.store
	ctx, release := s.bind(ctx)
	defer release()
	var agents []Agent
	err := s.retry(ctx, s.config.Timeout, func(ctx context.Context, m *member) error {
		listing, err := m.list(ctx, s.everyAgent())
		for _, record := range listing.GetKvs() {
			if e, ok := s.agentIn(record); ok {
				agents = append(agents, Agent{e.Name, e.Addresses})
			}
		}
		return err
	})
	return agents, s.explain("list agents", err)
}

// Close withdraws the entries of the agents that still use the directory, waiting about a second at most for
// etcd, and disconnects. Those agents keep their peers. Whatever needs the directory, now or later, fails with
// [ferry.ErrClosed]. A second Close returns nil.
func (d *Directory) Close() error {
	return d.store.explain("disconnect", d.store.close())
}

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
