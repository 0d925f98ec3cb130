package e2e

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/race"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestARequestThatWasNeverStartedIsDone(t *testing.T) {
	agent := newAgent(t, "a", ferry.Config{})
	request := Must(agent.Prepare(ferry.List{}, ferry.List{}))
	Check(t, request.Wait())
	Await(t, request.Done(), "Done")
	if done, err := request.Poll(); !done || err != nil || request.Stats() != (ferry.Stats{}) {
		t.Fatalf("done is %v, with error %v and %+v", done, err, request.Stats())
	}
	Check(t, errors.Join(request.Close(), request.Close()))
	WantError(t, request.Start(Context(t), noOptions), ferry.ErrClosed)
}

func TestACancelledTransferMatchesItsContextHoweverItIsObserved(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	request := Must(p.Initiator.Prepare(p.Local(make([]byte, 8)).All(), p.Remote(make([]byte, 8)).All()))
	forward.StallAfter(0)
	defer forward.Resume()
	for _, observe := range []func(){
		func() {},
		func() { Await(t, request.Done(), "Done") },
		func() { Eventually(t, "Poll", func() bool { done, _ := request.Poll(); return done }) },
	} {
		ctx, cancel := context.WithTimeout(p.Ctx, Pause)
		if err := request.Start(ctx, noOptions); !errors.Is(err, context.DeadlineExceeded) {
			Check(t, err)
		}
		observe()
		WantError(t, request.Wait(), context.DeadlineExceeded, `read from peer "owner"`)
		cancel()
	}
	WantError(t, request.Start(Cancelled(), noOptions), context.Canceled)
	WantError(t, request.Wait(), context.Canceled)
}

func TestWaitReportsTheTransferThatWasCurrent(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	request := Must(p.Initiator.Prepare(p.Local(make([]byte, 8)).All(), p.Remote(make([]byte, 8)).All()))
	forward.StallAfter(0)
	ctx, cancel := context.WithCancel(p.Ctx)
	Check(t, request.Start(ctx, noOptions))
	var waiters sync.WaitGroup
	results := make([]error, 4)
	for i := range results {
		waiters.Go(func() { results[i] = request.Wait() })
	}
	Eventually(t, "the waiters to park", func() bool { return GoroutinesIn("engine.(*Request).park") == len(results) })

	cancel()
	Check(t, request.Start(p.Ctx, noOptions))
	forward.Resume()
	Check(t, request.Wait())
	waiters.Wait()
	for _, err := range results {
		WantError(t, err, context.Canceled)
	}
}

func TestStartingAgainDoesNotAllocate(t *testing.T) {
	if race.Enabled || runtime.GOOS != "linux" {
		t.Skip("the budget holds on Linux, outside race builds")
	}
	for path, config := range map[string]ferry.Config{"shm": {}, "tcp": tcpOnly()} {
		p := newPair(t, config)
		for _, blocks := range []int{1, 2000} {
			pool := func(r *ferry.Region) ferry.List { return r.Strided(0, 1024, 2048, blocks) }
			remote, local, other := pool(p.Remote(make([]byte, 4<<20))), pool(p.Local(make([]byte, 4<<20))), pool(p.Local(make([]byte, 4<<20)))
			for name, lists := range map[string][2]ferry.List{"write": {remote, local}, "read": {local, remote}, "local": {other, local}} {
				request := Must(p.Initiator.Prepare(lists[0], lists[1]))
				run := func() {
					Check(t, request.Start(p.Ctx, noOptions))
					Check(t, request.Wait())
				}
				run()
				Eventually(t, "any bulk lanes to be made", func() bool { return GoroutinesIn("engine.(*link).dialLane") == 0 })
				// Each bulk lane sizes its buffers when it is first used, which rounds down to nothing here.
				if allocations := testing.AllocsPerRun(300, run); allocations != 0 {
					t.Errorf("%s %s of %d blocks: %v allocations, counting both agents", path, name, blocks, allocations)
				}
			}
		}
	}
}

func TestALocalCopyCanBeCancelled(t *testing.T) {
	agent := newAgent(t, "a", ferry.Config{})
	endless := func() ferry.List { return Must(agent.Alloc(1<<20)).Strided(0, 1<<20, 0, 1<<28) }
	request := Must(agent.Prepare(endless(), endless()))
	ctx, cancel := context.WithCancel(Context(t))
	Check(t, request.Start(ctx, noOptions))
	Eventually(t, "progress", func() bool { return request.Stats().Bytes > 0 })
	cancel()
	WantError(t, request.Wait(), context.Canceled, "local copy")
	took := request.Stats().Duration
	time.Sleep(time.Millisecond)
	if request.Stats().Duration != took {
		t.Error("the duration of a finished transfer still grows")
	}

	Check(t, request.Start(Context(t), noOptions))
	Check(t, agent.Close())
	WantError(t, request.Wait(), ferry.ErrClosed)
}

func TestLocalCopy(t *testing.T) {
	agent, ctx := newAgent(t, "alone", ferry.Config{}), Context(t)
	for _, rows := range []int{1, 10, 5000} {
		source, dst := Noise(1, rows*600), Must(agent.Alloc(int64(rows*300)))
		var want []byte
		for row := range rows {
			want = append(want, source[row*600+7:][:300]...)
		}
		src := Must(agent.Register(source)).Strided(7, 300, 600, rows)
		Check(t, agent.Copy(ctx, dst.Blocks(4096), src, noOptions))
		WantBytes(t, dst.Bytes(), want)

		clear(dst.Bytes())
		request := Must(agent.Prepare(dst.All(), src))
		Check(t, request.Start(ctx, noOptions))
		Check(t, request.Wait())
		WantBytes(t, dst.Bytes(), want)
		if stats := request.Stats(); stats.Path != "local" || stats.Bytes != dst.Size() {
			t.Fatalf("%+v after %d bytes", stats, dst.Size())
		}
	}
}
