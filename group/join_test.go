package group

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// failToJoin returns each rank's error, and checks that none holds anything.
func failToJoin(t *testing.T, configs []Config, join func(context.Context, Config) (*Group, error)) []error {
	t.Helper()
	ctx, before := Context(t), leaktest.Take()
	failures := atOnce(len(configs), func(i int) error {
		g, err := join(ctx, configs[i])
		if g != nil {
			return g.Close()
		}
		return err
	})
	Check(t, before.Await())
	if left := Must(os.ReadDir(filepath.Dir(configs[0].Root))); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	return failures
}

// sabotaged returns the rounds with one step failing, before or after it has done its work.
func sabotaged(round, index int, afterwards bool, cause error) [][]step {
	changed := slices.Clone(rounds)
	changed[round] = slices.Clone(changed[round])
	changed[round][index].run = func(j *joiner, ctx context.Context) error {
		if afterwards {
			return errors.Join(rounds[round][index].run(j, ctx), cause)
		}
		return cause
	}
	return changed
}

func TestEveryStepCanFailOnEveryRank(t *testing.T) {
	const size = 3
	cause := fmt.Errorf("%w: no more of something", ferry.ErrLimit)
	for round, steps := range rounds {
		for index, s := range steps {
			for variant := range 2 * size {
				culprit, afterwards := variant/2, variant%2 == 1
				setting := []setting{overShm, overTCP}[(variant+index)%2]
				wantAll(t, failToJoin(t, setting.configs(t, size), func(ctx context.Context, cfg Config) (*Group, error) {
					if cfg.Rank == culprit {
						return join(ctx, cfg, sabotaged(round, index, afterwards, cause))
					}
					return Join(ctx, cfg)
				}), ferry.ErrLimit, fmt.Sprintf("rank %d failed", culprit), s.name, "no more of something")
			}
		}
	}
}

func TestARankThatCannotListenFailsTheJoinOfAll(t *testing.T) {
	taken := SilentAddress(t)
	for culprit := range 3 {
		configs := overShm.configs(t, 3)
		configs[culprit].Agent.Listen = taken
		wantAll(t, failToJoin(t, configs, Join), nil, fmt.Sprintf("rank %d failed", culprit), "address already in use")
	}
}

func TestRanksWithNoTransportInCommonFailTheJoinOfAll(t *testing.T) {
	configs := overShm.configs(t, 3)
	configs[1].Agent.Transports, configs[2].Agent.Transports = []ferry.Transport{ferry.Shm()}, []ferry.Transport{ferry.TCP()}
	wantAll(t, failToJoin(t, configs, Join), nil, "rank 1 failed", "to rank 2", "transport")
}

func TestARankThatNeverComesIsNamed(t *testing.T) {
	if !Aside(t) {
		return
	}
	for absent := range 3 {
		configs := slices.Delete(overShm.configs(t, 3), absent, absent+1)
		for i := range configs {
			configs[i].Timeout = 500 * time.Millisecond
		}
		wantAll(t, failToJoin(t, configs, Join), nil, fmt.Sprintf("rank %d", absent))
	}
}

func TestARankThatGivesUpIsNamed(t *testing.T) {
	for round := range rounds {
		failures := failToJoin(t, overShm.configs(t, 3), func(ctx context.Context, cfg Config) (*Group, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			own := slices.Clone(rounds)
			if cfg.Rank == 1 {
				own[round] = append([]step{{"giving up", func(*joiner, context.Context) error { cancel(); return nil }}}, own[round]...)
			}
			return join(ctx, cfg, own)
		})
		WantError(t, failures[1], context.Canceled)
		wantAll(t, slices.Delete(failures, 1, 2), nil, "rank 1")
	}
}

func TestRanksMeetAtAPortAndKnowTheirRanksAndHosts(t *testing.T) {
	ctx, root := Context(t), FreeAddress(t).String()
	checkAll(t, atOnce(4, func(rank int) error {
		g, err := Join(ctx, Config{Rank: rank, Size: 4, Root: root, Agent: overTCP.agent()})
		if err != nil {
			return err
		}
		return errors.Join(equal(append(g.Hosts(), g.Rank(), g.Size()), []int{0, 0, 0, 0, rank, 4}), g.Barrier(ctx), g.Close())
	}))
}

func TestAGroupOfOneNeedsNoSettings(t *testing.T) {
	g := Must(Join(Context(t), Config{Size: 1}))
	Check(t, errors.Join(everyCollective(Context(t), g, []int{5000}), g.Close(), g.Close()))
	WantError(t, g.Barrier(Context(t)), ferry.ErrClosed, "barrier")
}

func TestBadSettingsAreRefusedAtOnce(t *testing.T) {
	for phrase, cfg := range map[string]Config{
		"a size of 0":            {},
		"rank 2 is not from 0":   {Rank: 2, Size: 2},
		"is not host:port":       {Size: 2, Root: "somewhere"},
		"need a secret or TLS":   {Size: 2, Root: "127.0.0.1:1"},
		"Config.PeerTimeout is ": {Size: 1, Agent: ferry.Config{PeerTimeout: 1}},
	} {
		WantError(t, ErrOf(Join(Context(t), cfg)), nil, "ferry: join as rank", phrase)
	}
	WantError(t, ErrOf(Join(Context(t), Config{Size: 1, Timeout: -1})), ferry.ErrRange, "Config.Timeout is -1ns")
}

func TestWhatTheLauncherLeavesOpenIsNamedUnlessTheProgramSuppliesIt(t *testing.T) {
	for name, value := range map[string]string{"FERRY_RANK": "1", "FERRY_SIZE": "2", "FERRY_ROOT": "", "FERRY_SECRET": ""} {
		t.Setenv(name, value)
	}
	cfg, configs := Must(FromEnv()), overShm.configs(t, 2)
	WantError(t, ErrOf(Join(Context(t), cfg)), ferry.ErrNotFound, "set FERRY_ROOT")
	cfg.Root = configs[0].Root
	WantError(t, ErrOf(Join(Context(t), cfg)), ferry.ErrDenied, "set FERRY_SECRET")
	cfg.Agent.Secret = secret
	checkAll(t, failToJoin(t, []Config{configs[0], cfg}, Join))
}

func TestThoseWhoWaitForAStuckRankAreNotBlamed(t *testing.T) {
	if !Aside(t) {
		return
	}
	stuck, configs := slices.Clone(rounds), overShm.configs(t, 3)
	stuck[2] = []step{{"dawdling", func(_ *joiner, ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}}
	configs[0].Timeout = time.Second
	wantAll(t, failToJoin(t, configs, func(ctx context.Context, cfg Config) (*Group, error) {
		if cfg.Rank == 1 {
			return join(ctx, cfg, stuck)
		}
		return Join(ctx, cfg)
	}), context.DeadlineExceeded, "timed out: rank 1 did not finish")
}

func TestARankMayCloseAsSoonAsItHasJoined(t *testing.T) {
	for i := range 6 {
		checkAll(t, failToJoin(t, settings[i%2].configs(t, 5), Join))
	}
}

func TestATicketForARootIsNotPrinted(t *testing.T) {
	ticket := newAgent(t).Ticket()
	for name, value := range map[string]string{"FERRY_RANK": "1", "FERRY_SIZE": "2", "FERRY_ROOT": ticket} {
		t.Setenv(name, value)
	}
	for _, err := range []error{ErrOf(FromEnv()), ErrOf(Join(Context(t), Config{Size: 2, Root: ticket}))} {
		WantError(t, err, nil, "a ticket")
		if strings.Contains(err.Error(), filepath.Base(ticket)) {
			t.Errorf("%q has the credential", err)
		}
	}
}

// launched returns two ranks' settings, as a launcher that sets FERRY_TRANSPORT gives them.
func launched(t *testing.T, names string, programs ...ferry.Transport) []Config {
	configs := overShm.configs(t, 2)
	for name, value := range map[string]string{
		"FERRY_RANK": "0", "FERRY_SIZE": "2", "FERRY_ROOT": configs[0].Root, "FERRY_SECRET": string(secret), "FERRY_TRANSPORT": names,
	} {
		t.Setenv(name, value)
	}
	for rank := range configs {
		configs[rank] = Must(FromEnv())
		configs[rank].Rank, configs[rank].Agent.Transports = rank, programs
	}
	return configs
}

func TestTheLauncherChoosesAmongTheProgramsTransports(t *testing.T) {
	for _, configs := range [][]Config{launched(t, "tcp"), launched(t, " TCP, shm,"), launched(t, "tcp,shm", ferry.Shm(), ferry.TCP())} {
		if g := joinAll(t, configs)[0]; g.Path(1) != "tcp" || g.Fallback(1) != nil {
			t.Errorf("%q: the path is %s: %v", configs[0].transports, g.Path(1), g.Fallback(1))
		}
	}
	WantError(t, joinAll(t, launched(t, "rdma,tcp"))[0].Fallback(1), nil, "rdma", "does not list")

	for _, configs := range [][]Config{launched(t, "rdma"), launched(t, "tcp", ferry.Shm())} {
		wantAll(t, failToJoin(t, configs, Join), ferry.ErrNotFound, "FERRY_TRANSPORT is", "does not list")
	}
	for _, names := range []string{"mail", ",", "tcp,tcp"} {
		t.Setenv("FERRY_TRANSPORT", names)
		WantError(t, ErrOf(FromEnv()), ferry.ErrRange, "FERRY_TRANSPORT=")
	}
}

func TestARankCannotDoWithoutListening(t *testing.T) {
	WantError(t, ErrOf(Join(Context(t), Config{Size: 1, Agent: ferry.Config{Listen: "none"}})), ferry.ErrRange, "every rank must listen")
}

func TestThePeerTimeoutComesFromTheEnvironment(t *testing.T) {
	t.Setenv("FERRY_RANK", "0")
	t.Setenv("FERRY_SIZE", "1")
	t.Setenv("FERRY_PEER_TIMEOUT", "30")
	if got := Must(FromEnv()).Agent.PeerTimeout; got != 30*time.Second {
		t.Errorf("got %v", got)
	}
	t.Setenv("FERRY_PEER_TIMEOUT", "soon")
	WantError(t, ErrOf(FromEnv()), ferry.ErrRange, `FERRY_PEER_TIMEOUT="soon" is not a time`)
}
