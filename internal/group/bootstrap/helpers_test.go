package bootstrap

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// ranks returns the configurations for a bootstrap at a Unix socket.
func ranks(t *testing.T, size int) []Config {
	configs, root := make([]Config, size), ShortTempDir(t)+"/root"
	for rank := range configs {
		configs[rank] = Config{Rank: rank, Size: size, Root: root, Secret: []byte("shared, and long enough"), Timeout: Patience}
	}
	return configs
}

func overTCP(configs []Config) []Config {
	probe := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer probe.Close()
	for rank := range configs {
		configs[rank].Root = probe.Addr().String()
	}
	return configs
}

// A step is what a rank does before each of two rounds.
type step func(m *Client, round int) error

func succeed(*Client, int) error { return nil }

// awaitEnd is a step that lasts until the bootstrap ends.
func awaitEnd(m *Client, _ int) error {
	<-m.Context().Done()
	return fmt.Errorf("step: %w", m.Context().Err())
}

func runRank(ctx context.Context, config Config, do step) error {
	m, err := Open(ctx, config)
	if err != nil {
		return err
	}
	defer m.Close() //nolint:errcheck // always nil
	for round := range 2 {
		all, err := m.Agree(fmt.Append(nil, config.Rank, round), do(m, round))
		if err != nil {
			return err
		}
		for rank := range config.Size {
			if len(all) != config.Size || string(all[rank]) != fmt.Sprint(rank, round) {
				return fmt.Errorf("round %d gave %q", round, all)
			}
		}
	}
	return nil
}

func begin(t *testing.T, do step, configs ...Config) (results []<-chan error) {
	for _, config := range configs {
		results = append(results, Begin(func() error { return runRank(t.Context(), config, do) }))
	}
	return results
}

func wantSuccess(t *testing.T, results []<-chan error) {
	t.Helper()
	for _, result := range results {
		Check(t, Await(t, result, "a rank"))
	}
}

func wantFailure(t *testing.T, results []<-chan error, kind error, phrases ...string) (errors []error) {
	t.Helper()
	for _, result := range results {
		err := Await(t, result, "a rank")
		WantError(t, err, kind, phrases...)
		WantPlainText(t, err)
		errors = append(errors, err)
	}
	return errors
}

// open connects one rank, for a test that steps it by hand.
func open(ctx context.Context, t *testing.T, config Config) *Client {
	ctx, cancel := context.WithCancel(ctx)
	m := Must(Open(ctx, config))
	t.Cleanup(func() {
		cancel()
		Check(t, m.Close())
	})
	return m
}

func eachRankAndRound(t *testing.T, test func(t *testing.T, configs []Config, rank, round int)) {
	for i := range 12 {
		rank, round, tcp := i%3, i/3%2, i >= 6
		t.Run(fmt.Sprintf("rank %d round %d tcp %v", rank, round, tcp), func(t *testing.T) {
			configs := ranks(t, 3)
			if tcp {
				overTCP(configs)
			}
			test(t, configs, rank, round)
		})
	}
}
