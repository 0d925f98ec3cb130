package etcd

import (
	"context"
	"fmt"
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
