package group

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/race"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	small = 100
	large = 3<<20 + 5
)

// lessIfRacing shrinks work that the race detector makes many times slower.
func lessIfRacing(n int) int {
	if race.Enabled {
		return n / 10
	}
	return n
}

// A setting is a way for ranks to be connected.
type setting struct {
	name, path string
	agent      func() ferry.Config
}

var (
	secret  = []byte("a secret of the tests")
	overShm = setting{"shm", "shm", func() ferry.Config { return ferry.Config{Secret: secret} }}
	overTCP = setting{"tcp", "tcp", func() ferry.Config {
		return ferry.Config{Secret: secret, Transports: []ferry.Transport{ferry.TCP()}}
	}}
	overTLS = setting{"tls", "tcp", func() ferry.Config {
		return ferry.Config{TLS: Certified(1), Transports: []ferry.Transport{ferry.TCP()}}
	}}
	settings = []setting{overShm, overTCP, overTLS}
)

func onEveryTransport(t *testing.T, test func(*testing.T, setting)) {
	for _, s := range settings {
		t.Run(s.name, func(t *testing.T) { test(t, s) })
	}
}

func (s setting) configs(t testing.TB, size int) []Config {
	root, configs := filepath.Join(ShortTempDir(t), "root"), make([]Config, size)
	for rank := range configs {
		configs[rank] = Config{Rank: rank, Size: size, Root: root, Agent: s.agent()}
	}
	return configs
}

// join returns the ranks of a new group, which all live in this process.
func (s setting) join(t testing.TB, size int) []*Group { return joinAll(t, s.configs(t, size)) }

func joinAll(t testing.TB, configs []Config) []*Group {
	ctx, ranks := Context(t), make([]*Group, len(configs))
	failures := atOnce(len(configs), func(rank int) (err error) {
		ranks[rank], err = Join(ctx, configs[rank])
		return err
	})
	for _, g := range ranks {
		if g != nil {
			Closing(t, g)
		}
	}
	checkAll(t, failures)
	return ranks
}

func atOnce(size int, call func(rank int) error) []error {
	failures := make([]error, size)
	var calls sync.WaitGroup
	for rank := range size {
		calls.Go(func() { failures[rank] = call(rank) })
	}
	calls.Wait()
	return failures
}

func checkAll(t testing.TB, failures []error) {
	t.Helper()
	for rank, err := range failures {
		if err != nil {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

// outcomes runs a program on every rank.
func outcomes(t testing.TB, ranks []*Group, program func(context.Context, *Group) error) []error {
	ctx := Context(t)
	return atOnce(len(ranks), func(i int) error { return program(ctx, ranks[i]) })
}

// run is outcomes for a program that must succeed.
func run(t testing.TB, ranks []*Group, program func(context.Context, *Group) error) {
	t.Helper()
	checkAll(t, outcomes(t, ranks, program))
}

func wantAll(t testing.TB, failures []error, kind error, phrases ...string) {
	t.Helper()
	for _, err := range failures {
		WantError(t, err, kind, phrases...)
	}
}

func equal[T comparable](got, want []T) error {
	if len(got) != len(want) {
		return fmt.Errorf("got %d elements, want %d", len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			return fmt.Errorf("element %d of %d is %v, want %v", i, len(got), got[i], want[i])
		}
	}
	return nil
}

// newAgent returns an agent of the application's, for regions.
func newAgent(t testing.TB) *ferry.Agent {
	return Closing(t, Must(ferry.NewAgent("application", ferry.Config{})))
}
