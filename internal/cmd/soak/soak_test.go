package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// sabotageVariable makes the workers of a test misbehave.
const sabotageVariable = "FERRY_SOAK_SABOTAGE"

func TestMain(m *testing.M) {
	switch os.Getenv(sabotageVariable) {
	case "content": // no two workers agree on it
		noise = append(noise[os.Getpid()%keys:], noise[:os.Getpid()%keys]...)
	case "exit":
		os.Exit(0)
	}
	becomeWorkerIfAsked()
	leaktest.Main(m)
}

func brief(duration time.Duration) options {
	return options{duration: duration, workers: 2, seed: 7, peerTimeout: 500 * time.Millisecond}
}

func TestSoakPasses(t *testing.T) {
	var out strings.Builder
	o := brief(time.Hour)
	o.faults = 150
	Check(t, run(t.Context(), o, &out))
	for _, row := range []string{"seed 7", "copies: ok", "notifications", "poison checks", "leak checks", "faults in all", "group: messages"} {
		if !strings.Contains(out.String(), row) {
			t.Errorf("no %q in:\n%s", row, &out)
		}
	}
}

func TestInterruptEndsTheFaults(t *testing.T) {
	WantError(t, run(Cancelled(), brief(time.Hour), io.Discard), nil, "interrupted")
}

func TestSabotageFailsTheSoak(t *testing.T) {
	for sabotage, phrase := range map[string]string{"content": "guarantee", "exit": "ended by itself"} {
		t.Run(sabotage, func(t *testing.T) {
			t.Setenv(sabotageVariable, sabotage)
			WantError(t, run(t.Context(), brief(time.Second), io.Discard), nil, "--seed 7", phrase)
		})
	}
}

func TestEveryByteIsChecked(t *testing.T) {
	agent := Must(ferry.NewAgent("checker", ferry.Config{}))
	defer agent.Close()
	const size = 100
	b := (&pool{agent: agent, counters: new(counters)}).take(size)
	b.fill(content(1, size))
	Check(t, b.compare(content(1, size)))
	WantError(t, b.compare(content(2, size)), nil)
	for _, piece := range b.pieces {
		for i := range piece {
			piece[i] ^= 1
			WantError(t, b.compare(content(1, size)), nil)
			piece[i] ^= 1
		}
	}

	b.fill(poisons)
	b.idleUnder.Store(3)
	Check(t, b.checkPoison())
	for i := range b.memory {
		b.memory[i] = 0
		WantError(t, b.checkPoison(), nil, "guarantee 3", fmt.Sprintf("byte %d ", i))
		b.memory[i] = poison
	}
}

func TestASequenceFindsRepeatsDisorderAndLoss(t *testing.T) {
	var l sequence
	Check(t, l.check(notification{Serial: 1}))
	Check(t, l.check(notification{Serial: 3, Queued: 1}))
	WantError(t, l.check(notification{Serial: 3}), nil, "notification 3 came after notification 3")
	WantError(t, l.check(notification{Serial: 2}), nil, "notification 2 came after notification 3")
	WantError(t, l.check(notification{Serial: 4, Queued: 2}), nil, "never came")
}

func TestOnlyExpectedErrorsPass(t *testing.T) {
	Check(t, ErrOf(kindOf(ferry.ErrPeerLost)))
	Check(t, ErrOf(kindOf(ferry.ErrRevoked, ferry.ErrRevoked)))
	for _, err := range []error{ferry.ErrRevoked, context.Canceled, errs.New(ferry.ErrPeerLost, "%w", errs.New(errs.ErrProtocol, "a bad tag"))} {
		WantError(t, ErrOf(kindOf(err)), err, "unexpected")
	}
}

func TestOnlyAFaultThatMayLoseAPeerDoes(t *testing.T) {
	try := func(h severity, silence, lag time.Duration) error {
		var lost atomic.Bool
		a := &scenario{counters: new(counters), timeout: time.Second, patience: Patience, lag: new(fault.Lag), proxies: func() []*fault.Proxy { return nil }}
		a.round = func() (r result, _ error) {
			if lost.Swap(false) {
				r = result{"the other", lag}
			}
			return r, nil
		}
		inject := func(injection) time.Duration { lost.Store(true); return silence }
		return a.injectAndCheck(faultKind{"test", h, inject}, injection{times: 1, random: rand.New(rand.NewPCG(1, 1))})
	}
	Check(t, try(losesPeer, 0, 0))
	Check(t, try(lingering, 900*time.Millisecond, 100*time.Millisecond))
	WantError(t, try(lingering, 900*time.Millisecond, 0), nil, "a healthy peer was lost", "the other")
}

func TestVerifyingNothingFails(t *testing.T) {
	WantError(t, counts{"copies: ok": 1}.checkVerified(), nil, "nothing was verified")
}
