package kvbench

import (
	"errors"
	"os"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A setup is all that a process must know to be one of the ranks.
type setup struct {
	Role              role
	Pools             []pool
	Transport, Memory string
}

// A rank is an agent, and its cache.
type rank struct {
	*cache
	role  role
	agent *ferry.Agent
}

func newRank(s setup) (*rank, error) {
	config, err := settings.Paths(s.Transport, os.Getenv)
	if err != nil {
		return nil, err
	}
	r := &rank{role: s.Role}
	r.agent, err = ferry.NewAgent(r.role.String(), config)
	if err != nil {
		return nil, err
	}
	r.cache, err = newCache(s.Pools, func(p pool) ([]*ferry.Region, error) { return p.allocate(r.agent, s.Memory) })
	if err != nil {
		return nil, errors.Join(err, r.agent.Close())
	}
	return r, nil
}
