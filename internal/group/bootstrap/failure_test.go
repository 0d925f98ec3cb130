package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// disrupt runs a bootstrap in which one rank does harm once all have reached a
// round. The others are then in the middle of their steps.
func disrupt(ctx context.Context, t *testing.T, configs []Config, rank, round int, harm func(*Client) error) (others []<-chan error, own error) {
	var reached sync.WaitGroup
	reached.Add(len(configs))
	do := func(m *Client, now int) error {
		if now < round {
			return nil
		}
		reached.Done()
		if m.config.Rank != rank {
			return awaitEnd(m, now)
		}
		reached.Wait()
		return harm(m)
	}
	others = begin(t, do, slices.Delete(slices.Clone(configs), rank, rank+1)...)
	return others, runRank(ctx, configs[rank], do)
}

func TestEveryRankHearsOfAFailedStep(t *testing.T) {
	eachRankAndRound(t, func(t *testing.T, configs []Config, rank, round int) {
		cause, phrase := errs.New(errs.ErrExists, "no luck"), fmt.Sprintf("rank %d failed", rank)
		others, own := disrupt(t.Context(), t, configs, rank, round, func(*Client) error { return cause })
		WantError(t, own, cause, phrase)
		for _, err := range wantFailure(t, others, errs.ErrExists, phrase, "no luck") {
			if errors.Is(err, context.Canceled) {
				t.Fatalf("%q has a secondary cause", err)
			}
		}
	})
}

func TestEveryRankHearsOfADeath(t *testing.T) {
	eachRankAndRound(t, func(t *testing.T, configs []Config, rank, round int) {
		others, _ := disrupt(t.Context(), t, configs, rank, round, func(m *Client) error {
			if m.server != nil {
				m.server.mu.Lock()
				defer m.server.mu.Unlock()
				for _, client := range m.server.clients {
					client.abort()
				}
			}
			m.conn.abort()
			return nil
		})
		wantFailure(t, others, errs.ErrPeerLost, fmt.Sprintf("rank %d died", rank))
	})
}

func TestEveryRankHearsOfACancellation(t *testing.T) {
	eachRankAndRound(t, func(t *testing.T, configs []Config, rank, round int) {
		ctx, cancel := context.WithCancel(t.Context())
		others, own := disrupt(ctx, t, configs, rank, round, func(*Client) error { cancel(); return nil })
		WantError(t, own, context.Canceled)
		wantFailure(t, others, errs.ErrPeerLost, fmt.Sprintf("rank %d gave up", rank))
	})
}

func TestEveryRankHearsOfAnEarlyClose(t *testing.T) {
	eachRankAndRound(t, func(t *testing.T, configs []Config, rank, round int) {
		others, own := disrupt(t.Context(), t, configs, rank, round, (*Client).Close)
		WantError(t, own, errs.ErrClosed)
		wantFailure(t, others, errs.ErrPeerLost, fmt.Sprintf("rank %d left", rank))
	})
}

func TestARankKeepsItsOwnFailureBesideTheFirst(t *testing.T) {
	configs := ranks(t, 2)
	first, second := open(t.Context(), t, configs[0]), open(t.Context(), t, configs[1])
	WantError(t, ErrOf(first.Agree(nil, errs.ErrLimit)), errs.ErrLimit)
	err := ErrOf(second.Agree(nil, errs.ErrRange))
	WantError(t, err, errs.ErrLimit, "rank 0 failed")
	WantError(t, err, errs.ErrRange, "rank 1 failed")
}

func TestThoseWhoLeaveAfterTheOutcomeAreNotBlamed(t *testing.T) {
	configs := ranks(t, 2)
	first, second := open(t.Context(), t, configs[0]), open(t.Context(), t, configs[1])
	outcome := ErrOf(first.Agree(nil, errs.ErrLimit))
	err := ErrOf(second.Agree(nil, errs.New(errs.ErrPeerLost, "another rank has disconnected")))
	WantError(t, err, errs.ErrLimit, "rank 0 failed")
	if errors.Is(err, errs.ErrPeerLost) {
		t.Errorf("got %q after %q", err, outcome)
	}
}

func TestLatecomersHearTheCause(t *testing.T) {
	for failing := range 2 {
		configs := ranks(t, 4)
		early := []*Client{open(t.Context(), t, configs[0]), open(t.Context(), t, configs[1])}
		WantError(t, ErrOf(early[failing].Agree(nil, errs.ErrLimit)), errs.ErrLimit)
		closing := Begin(early[0].Close)
		for _, late := range configs[2:] {
			WantPending(t, closing, "rank 0")
			WantError(t, runRank(t.Context(), late, succeed), errs.ErrLimit, fmt.Sprintf("rank %d failed", failing))
		}
		Check(t, Await(t, closing, "rank 0"))
	}
}

// A deadline passes when a test says so.
type deadline struct {
	context.Context
	passed chan struct{}
}

func newDeadline() deadline { return deadline{context.Background(), make(chan struct{})} }

func (d deadline) Done() <-chan struct{} { return d.passed }

func (d deadline) Err() error {
	select {
	case <-d.passed:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestTheAbsentAreNamedWhoeverTimesOut(t *testing.T) {
	for _, present := range [][]int{{0, 1}, {0, 2}} {
		for _, impatient := range present {
			configs, limit := ranks(t, 3), newDeadline()
			var results []<-chan error
			for _, rank := range present {
				ctx := t.Context()
				if rank == impatient {
					ctx = limit
				}
				m := open(ctx, t, configs[rank])
				results = append(results, Begin(func() error { return errors.Join(ErrOf(m.Agree(nil, nil)), m.Close()) }))
			}
			close(limit.passed)
			wantFailure(t, results, context.DeadlineExceeded, fmt.Sprintf("rank %d never came", 3-present[1]))
		}
	}
}

func TestAStuckRankIsNamed(t *testing.T) {
	t.Parallel()
	configs := ranks(t, 3)
	configs[1].Timeout = time.Second
	results := begin(t, succeed, configs[:2]...)
	results = append(results, begin(t, awaitEnd, configs[2])...)
	wantFailure(t, results, errs.ErrPeerLost, "timed out: rank 2 did not finish step 1")
}

func TestAFrozenRankZeroIsNamed(t *testing.T) {
	t.Parallel()
	configs := ranks(t, 2)
	configs[1].Timeout = time.Second
	root, m := open(t.Context(), t, configs[0]), open(t.Context(), t, configs[1])
	root.server.mu.Lock()
	defer root.server.mu.Unlock()
	WantError(t, ErrOf(m.Agree(nil, nil)), errs.ErrPeerLost, "rank 0 has been silent")
}

func TestAnAbsentRankZeroIsNamed(t *testing.T) {
	config := ranks(t, 2)[1]
	WantError(t, runRank(Cancelled(), config, succeed), context.Canceled)
	config.Timeout = Pause
	WantError(t, runRank(t.Context(), config, succeed), context.DeadlineExceeded, "rank 0 never came to "+config.Root)
}

func TestALongStatusIsCutShort(t *testing.T) {
	config := ranks(t, MaxSize)[0]
	config.Timeout = Pause
	WantError(t, runRank(t.Context(), config, succeed), errs.ErrPeerLost, "rank 1, rank 2", "rank 16 and 4079 more never came")
}

func TestAWrongSecretIsDeniedAndMentioned(t *testing.T) {
	configs, limit := ranks(t, 3), newDeadline()
	root := open(limit, t, configs[0])
	configs[2].Secret = []byte("other, and long enough")
	WantError(t, runRank(t.Context(), configs[2], succeed), errs.ErrDenied, "the secret is wrong")
	Eventually(t, "rank 0 to count the refusal", func() bool {
		root.server.mu.Lock()
		defer root.server.mu.Unlock()
		return root.server.refusals == 1
	})
	m := open(t.Context(), t, configs[1])
	close(limit.passed)
	WantError(t, ErrOf(m.Agree(nil, nil)), errs.ErrPeerLost, "rank 2 never came", "refused 1", "the secret is wrong")
}

func TestTwoProcessesWithOneRank(t *testing.T) {
	for duplicate := range 2 {
		configs := ranks(t, 3)
		early := []*Client{open(t.Context(), t, configs[0]), open(t.Context(), t, configs[1])}
		phrase := fmt.Sprintf("two processes have rank %d", duplicate)
		for _, late := range []Config{configs[duplicate], configs[duplicate], configs[2]} {
			WantError(t, runRank(t.Context(), late, succeed), errs.ErrExists, phrase)
		}
		for _, m := range early {
			WantError(t, ErrOf(m.Agree(nil, nil)), errs.ErrExists, phrase)
		}
	}
}

func TestSizesThatDiffer(t *testing.T) {
	for odd := range 3 {
		configs := ranks(t, 4)[:3]
		configs[odd].Size = 3
		root := open(t.Context(), t, configs[0])
		wantFailure(t, begin(t, succeed, configs[1:]...), errs.ErrRange, "size of 3", "size of 4")
		WantError(t, ErrOf(root.Agree(nil, nil)), errs.ErrRange, "size of 3", "size of 4")
	}
}

func TestAnotherRanksWordsAreBoundedAndQuoted(t *testing.T) {
	configs := ranks(t, 2)
	cause := errors.New("\x1b[2J\n" + strings.Repeat("\x00\xff", 1<<16))
	others, _ := disrupt(t.Context(), t, configs, 1, 0, func(*Client) error { return cause })
	if err := wantFailure(t, others, nil, `rank 1 failed: "\x1b[2J\n`)[0]; len(err.Error()) > maxText {
		t.Fatalf("an error of %d bytes", len(err.Error()))
	}
	WantPlainText(t, &failure{Text: cause.Error()})
}
