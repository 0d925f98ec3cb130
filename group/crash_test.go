package group

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	victim = 3
	huge   = 48 << 20 // more than any ring or socket holds
)

// The tags of the victim's messages.
const (
	greeting = iota
	bulk
	never
)

// beVictim starts a send to rank 0 and a receive from it, and then waits to be
// ended.
func beVictim(ctx context.Context, g *Group) error {
	Must(g.Split(ctx, 1, 0))
	Must(g.StartSend(ctx, 0, bulk, Slice(Filled(1, huge))))
	room := make([]byte, huge)
	receive := Must(g.StartRecv(ctx, 0, bulk, Slice(room)))
	receive.OnDone(func(_ Status, err error) {
		_ = g.Send(ctx, 0, bulk+100, Slice([]byte(fmt.Sprint(err, slices.Max(room)))))
	})
	return errors.Join(g.Send(ctx, 0, greeting, Buffer{}), ErrOf(g.Recv(ctx, 0, never, Buffer{})))
}

// withVictim returns three ranks in this process, their part of the group, and a fourth rank's process.
func withVictim(t *testing.T, s setting, peerTimeout time.Duration) (ranks, parts []*Group, process *fault.Process) {
	configs := s.configs(t, victim+1)
	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), roleVariable+"=victim", settingVariable+"="+s.name,
		"FERRY_RANK=3", "FERRY_SIZE=4", "FERRY_ROOT="+configs[0].Root)
	process = Must(fault.Start(command))
	t.Cleanup(func() { _ = process.Kill() }) // it may have left by itself, once the others had closed
	for rank := range configs {
		configs[rank].Agent.PeerTimeout = peerTimeout
	}
	ranks = joinAll(t, configs[:victim])
	parts = split(t, ranks, 0, 0, 0)
	Must(ranks[0].Probe(Context(t), victim, greeting))
	return ranks, parts, process
}

func TestWhenARankDiesEverythingPendingFailsAndNamesIt(t *testing.T) {
	if !Aside(t) {
		return
	}
	onEveryTransport(t, func(t *testing.T, s setting) {
		for _, how := range []string{"killed", "frozen"} {
			if how == "frozen" && s.name == overTLS.name {
				continue
			}
			ranks, parts, process := withVictim(t, s, map[string]time.Duration{"killed": time.Hour, "frozen": 2 * time.Second}[how])
			ctx := Context(t)
			Check(t, process.Freeze())
			pending := []<-chan error{
				Begin(func() error { return ErrOf(ranks[0].Recv(ctx, victim, bulk, Slice(make([]byte, huge)))) }),
				Begin(func() error { return ranks[0].Send(ctx, victim, never+1, Buffer{}) }),
				Begin(func() error { return ErrOf(ranks[1].Recv(ctx, AnySource, AnyTag, Buffer{})) }),
				Begin(func() error { return ErrOf(ranks[2].Probe(ctx, 1, 0)) }),
			}
			for _, g := range ranks {
				pending = append(pending, Begin(func() error { return g.Barrier(ctx) }))
			}
			// One silent rank holds up nobody else.
			run(t, parts, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })
			if how == "killed" {
				WantPending(t, pending[1], "a send that has not arrived")
				Check(t, process.Kill())
			}
			for _, result := range pending {
				err := Await(t, result, "an operation")
				WantError(t, err, ferry.ErrPeerLost, "peer lost: rank 3")
				WantPlainText(t, err)
			}
			WantError(t, ranks[1].Send(ctx, 2, 0, Buffer{}), ferry.ErrPeerLost, "rank 3")
			Must(ranks[0].Recv(ctx, victim, greeting, Buffer{}))
			run(t, parts, func(ctx context.Context, g *Group) error { return everyCollective(ctx, g, []int{1, 2, 30_000}) })
		}
	})
}

func TestARankThatFreezesInMidMessageNeitherGetsNorWritesALaterByte(t *testing.T) {
	if !Aside(t) {
		return
	}
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, _, process := withVictim(t, s, time.Hour)
		g, ctx, out, in := ranks[0], Context(t), Filled(1, huge), make([]byte, huge)
		send, receive := Must(g.StartSend(ctx, victim, bulk, Slice(out))), Must(g.StartRecv(ctx, victim, bulk, Slice(in)))
		Must(send.Poll())
		time.Sleep(time.Millisecond) // to make it likely that both are under way
		Check(t, errors.Join(process.Freeze(), send.Close(), receive.Close()))
		clear(in)
		copy(out, Filled(2, huge))
		Check(t, process.Thaw())

		// If the victim had not yet seen the RTS, this is the message that it gets.
		Check(t, g.Send(ctx, victim, bulk, Buffer{}))
		report := make([]byte, 1000)
		status := Must(g.Recv(ctx, victim, bulk+100, Slice(report)))
		report = report[:status.Size]
		if report[len(report)-1] == '2' {
			t.Errorf("the victim got bytes from after the close: %s", report)
		}
		WantBytes(t, in, make([]byte, huge))
	})
}

func TestClosingNeedsNoOtherRank(t *testing.T) {
	if !Aside(t) {
		return
	}
	ranks, _, process := withVictim(t, overTCP, time.Hour)
	Check(t, process.Freeze())
	waiting := Begin(func() error { return ranks[0].Barrier(Context(t)) })
	Check(t, Await(t, Begin(ranks[0].Close), "closing"))
	WantError(t, Await(t, waiting, "the barrier"), ferry.ErrClosed)
	checkAll(t, atOnce(len(ranks), func(rank int) error { return ranks[rank].Close() }))
}
