package team

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func teamOf(size int) Config {
	return Config{Size: size, Timeout: Patience, Agent: ferry.Config{Secret: []byte("shared, and long enough")}}
}

// runAll runs a process for each configuration, and returns how each ends.
func runAll(t *testing.T, address string, configs []Config, part func(*Team) error) (endings []error) {
	var running []<-chan error
	for _, c := range configs {
		running = append(running, Begin(func() error {
			team, err := AtAddress(Context(t), c, address)
			if err != nil {
				return err
			}
			return team.Leave(part(team))
		}))
	}
	for _, r := range running {
		endings = append(endings, Await(t, r, "a process to end"))
	}
	return endings
}

func awaitEnd(team *Team) error {
	<-team.Context().Done()
	return context.Cause(team.Context())
}

func TestEveryRankIsTakenOnceAndRunsDoNotOverlap(t *testing.T) {
	for _, err := range runAll(t, FreeAddress(t).String(), slices.Repeat([]Config{teamOf(3)}, 6), func(team *Team) error {
		if team.Rank > 0 {
			return errors.Join(team.Send(0, team.Rank), awaitEnd(team))
		}
		for rank := 1; rank < team.Size; rank++ {
			var said int
			if err := team.Receive(rank, &said); err != nil || said != rank {
				t.Errorf("rank %d says %d, %v", rank, said, err)
			}
		}
		return nil
	}) {
		Check(t, err)
	}
}

func TestAllHearOfOneFailure(t *testing.T) {
	for failing, reason := range []string{"out of cheese", "rank 1: out of cheese", "rank 2: out of cheese"} {
		for _, err := range runAll(t, FreeAddress(t).String(), slices.Repeat([]Config{teamOf(3)}, 3), func(team *Team) error {
			switch team.Rank {
			case 0:
				_ = team.Send(max(failing, 1), "all are here") // it may fail before it acknowledges
			case failing:
				_ = team.Receive(0, new(string))
			}
			if team.Rank == failing {
				return errors.New("out of cheese")
			}
			return awaitEnd(team)
		}) {
			WantError(t, err, nil, reason)
		}
	}
}

func TestALossEndsTheRun(t *testing.T) {
	for lost := range 2 {
		runAll(t, FreeAddress(t).String(), slices.Repeat([]Config{teamOf(2)}, 2), func(team *Team) error {
			if team.Rank == 1 {
				_ = team.Send(0, "here") // rank 0 may be gone before it acknowledges
			} else {
				_ = team.Receive(1, new(string))
			}
			if team.Rank == lost {
				return team.agent.Close()
			}
			if err := awaitEnd(team); !errors.Is(err, ferry.ErrPeerLost) {
				t.Errorf("rank %d got %v", team.Rank, err)
			}
			return nil
		})
	}
}

func TestSettingsMustAgree(t *testing.T) {
	one, other := teamOf(2), teamOf(2)
	one.Settings, other.Settings = map[string]string{"--speed": "1"}, map[string]string{"--speed": "2"}
	for _, err := range runAll(t, FreeAddress(t).String(), []Config{one, other}, awaitEnd) {
		WantError(t, err, nil, "--speed is ", "on rank 0 and")
	}
}

func TestWaitingEnds(t *testing.T) {
	alone := teamOf(2)
	alone.Timeout = time.Millisecond
	WantError(t, ErrOf(AtAddress(Context(t), alone, FreeAddress(t).String())), nil, "only 1 of 2 processes")
	WantError(t, ErrOf(AtAddress(Cancelled(), teamOf(2), FreeAddress(t).String())), context.Canceled)

	outsider := Must(ferry.NewAgent("strangers", ferry.Config{Secret: []byte("another, and long enough")}))
	defer func() { Check(t, outsider.Close()) }()
	WantError(t, ErrOf(AtAddress(Context(t), teamOf(2), outsider.Addr())), ferry.ErrDenied)
}
