package ferry_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/race"
)

func TestARequestThatWasNeverStartedIsDone(t *testing.T) {
	agent := newAgent(t, "a", ferry.Config{})
	request := must(agent.Prepare(ferry.List{}, ferry.List{}))
	check(t, request.Wait())
	await(t, request.Done(), "Done")
	if done, err := request.Poll(); !done || err != nil || request.Stats() != (ferry.Stats{}) {
		t.Fatalf("done is %v, with error %v and %+v", done, err, request.Stats())
	}
	check(t, errors.Join(request.Close(), request.Close()))
	wantError(t, request.Start(testContext(t), noOptions), ferry.ErrClosed)
}

func TestARequestIsStartedAgainHoweverItWasSeenToEnd(t *testing.T) {
	observers := []func(*testing.T, *ferry.Request){
		func(t *testing.T, r *ferry.Request) { check(t, r.Wait()) },
		func(t *testing.T, r *ferry.Request) { await(t, r.Done(), "Done") },
		func(t *testing.T, r *ferry.Request) {
			eventually(t, "Poll", func() bool { return must(r.Poll()) })
		},
	}
	onEveryPath(t, func(t *testing.T, p *pair) {
		for _, size := range []int{8, 1 << 20} {
			theirs, mine := make([]byte, size), make([]byte, size)
			request := must(p.initiator.Prepare(p.local(mine).All(), p.remote(theirs).All()))
			for round := range 30 {
				copy(theirs, filled(byte(round), size))
				check(t, request.Start(p.ctx, noOptions))
				observers[round%len(observers)](t, request)
				wantBytes(t, mine, theirs)
			}
		}
	})
}

func TestARunEndsThoughNobodyWaitsForIt(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		for _, size := range []int{8, 4 << 20} {
			request := p.start(p.local(make([]byte, size)).All(), p.remote(make([]byte, size)).All(), noOptions)
			// Stats, unlike Poll, does none of the work.
			eventually(t, "the bytes", func() bool { return request.Stats().Bytes == int64(size) })
		}
	})
}

func TestACancelledRunMatchesItsContextHoweverItIsObserved(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	request := must(p.initiator.Prepare(p.local(make([]byte, 8)).All(), p.remote(make([]byte, 8)).All()))
	forward.stallAfter(0)
	defer forward.resume()
	for _, observe := range []func(){
		func() {},
		func() { await(t, request.Done(), "Done") },
		func() { eventually(t, "Poll", func() bool { done, _ := request.Poll(); return done }) },
	} {
		ctx, cancel := context.WithTimeout(p.ctx, pause)
		if err := request.Start(ctx, noOptions); !errors.Is(err, context.DeadlineExceeded) {
			check(t, err)
		}
		observe()
		wantError(t, request.Wait(), context.DeadlineExceeded, `read from peer "owner"`)
		cancel()
	}
	wantError(t, request.Start(cancelled(), noOptions), context.Canceled)
	wantError(t, request.Wait(), context.Canceled)
}

func TestWaitReportsTheRunThatWasCurrent(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	request := must(p.initiator.Prepare(p.local(make([]byte, 8)).All(), p.remote(make([]byte, 8)).All()))
	forward.stallAfter(0)
	ctx, cancel := context.WithCancel(p.ctx)
	check(t, request.Start(ctx, noOptions))
	var waiters sync.WaitGroup
	results := make([]error, 4)
	for i := range results {
		waiters.Go(func() { results[i] = request.Wait() })
	}
	eventually(t, "the waiters to park", func() bool { return goroutinesIn("engine.(*Request).park") == len(results) })

	cancel()
	check(t, request.Start(p.ctx, noOptions))
	forward.resume()
	check(t, request.Wait())
	waiters.Wait()
	for _, err := range results {
		wantError(t, err, context.Canceled)
	}
}

func TestStartingAgainDoesNotAllocate(t *testing.T) {
	if race.Enabled || runtime.GOOS != "linux" {
		t.Skip("the budget holds on Linux, outside race builds")
	}
	for path, config := range map[string]ferry.Config{"shm": {}, "tcp": tcpOnly()} {
		p := newPair(t, path, config)
		for _, blocks := range []int{1, 2000} {
			pool := func(r *ferry.Region) ferry.List { return r.Strided(0, 1024, 2048, blocks) }
			remote, local, other := pool(p.remote(make([]byte, 4<<20))), pool(p.local(make([]byte, 4<<20))), pool(p.local(make([]byte, 4<<20)))
			for name, lists := range map[string][2]ferry.List{"write": {remote, local}, "read": {local, remote}, "local": {other, local}} {
				request := must(p.initiator.Prepare(lists[0], lists[1]))
				run := func() {
					check(t, request.Start(p.ctx, noOptions))
					check(t, request.Wait())
				}
				// Each stripe sizes its buffers when it is first used, which rounds down to nothing here.
				if allocations := testing.AllocsPerRun(300, run); allocations != 0 {
					t.Errorf("%s %s of %d blocks: %v allocations, counting both agents", path, name, blocks, allocations)
				}
			}
		}
	}
}

func TestExtraMemoryDoesNotGrowWithTheBytes(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		// Every piece is the same page, so the copy is far larger than the memory behind it.
		const size = 256 << 20
		huge := func(r *ferry.Region) ferry.List { return r.Strided(0, 4096, 0, size/4096) }
		remote, local := huge(p.remote(make([]byte, 4096))), huge(p.local(make([]byte, 4096)))
		if extra := allocatedBy(func() { check(t, p.copy(remote, local)) }); extra > size/8 {
			t.Fatalf("copying %d bytes allocated %d", size, extra)
		}
	})
}

func TestALocalCopyCanBeCancelled(t *testing.T) {
	agent := newAgent(t, "a", ferry.Config{})
	endless := func() ferry.List { return must(agent.Alloc(1<<20)).Strided(0, 1<<20, 0, 1<<40) }
	request := must(agent.Prepare(endless(), endless()))
	ctx, cancel := context.WithCancel(testContext(t))
	check(t, request.Start(ctx, noOptions))
	eventually(t, "progress", func() bool { return request.Stats().Bytes > 0 })
	cancel()
	wantError(t, request.Wait(), context.Canceled, "local copy")
	took := request.Stats().Duration
	if time.Sleep(time.Millisecond); request.Stats().Duration != took {
		t.Error("the duration of a finished run still grows")
	}

	check(t, request.Start(testContext(t), noOptions))
	check(t, agent.Close())
	wantError(t, request.Wait(), ferry.ErrClosed)
}
