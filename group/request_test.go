package group

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/race"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestTheStatesOfARequest(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	r := Must(ranks[0].PrepareRecv(1, 4, Slice(make([]byte, 8))))
	wantDone := func(want Status, kind error) {
		t.Helper()
		Await(t, r.Done(), "the end")
		status, err := r.Wait()
		if done, polled := r.Poll(); !done || status != want || !errors.Is(err, kind) || !errors.Is(polled, kind) {
			t.Fatalf("got %v, %+v, %v and %v", done, status, err, polled)
		}
	}
	wantDone(Status{}, nil)

	WantError(t, r.Start(Cancelled()), context.Canceled)
	Check(t, r.Start(ctx))
	WantError(t, r.Start(ctx), ferry.ErrActive, "receive from rank 1 with tag 4")
	if Must(r.Poll()) {
		t.Fatal("it is done with no message")
	}
	WantPending(t, r.Done(), "a receive with no message")
	Check(t, ranks[1].Send(ctx, 0, 4, Slice([]int16{1})))
	wantDone(Status{1, 4, 2}, nil)

	brief, cancel := context.WithCancel(ctx)
	Check(t, r.Start(brief))
	done := r.Done()
	cancel()
	Await(t, done, "a cancelled transfer that nobody waits for")
	wantDone(Status{}, context.Canceled)

	brief, cancel = context.WithCancel(ctx)
	Check(t, r.Start(brief))
	cancel() // which ends the transfer, although nobody has looked
	Check(t, r.Start(ctx))
	waited := Begin(func() error { return ErrOf(r.Wait()) })
	Check(t, errors.Join(r.Close(), r.Close()))
	WantError(t, Await(t, waited, "the wait"), ferry.ErrClosed)
	WantError(t, r.Start(ctx), ferry.ErrClosed, "the request has been closed")
}

func TestRequestsFinishWhileNobodyWaits(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, ctx := s.join(t, 2), Context(t)
		// Lanes stay awake for callers that keep calling again at once. These then
		// stop.
		for _, rounds := range []int{0, 300} {
			run(t, ranks, func(ctx context.Context, g *Group) (err error) {
				for range rounds {
					err = errors.Join(err, g.Barrier(ctx))
				}
				return err
			})
			room := make([]byte, large)
			receive := Must(ranks[0].StartRecv(ctx, 1, 0, Slice(room)))
			Check(t, ranks[1].Send(ctx, 0, 0, Slice(Noise(1, large))))
			Must(receive.Wait())
			send := Must(ranks[0].StartSend(ctx, 1, 0, Slice(Noise(2, large))))
			Must(ranks[1].Recv(ctx, 0, 0, Slice(room)))
			Must(send.Wait())
			WantBytes(t, room, Noise(2, large))
		}
	})
}

func TestPersistentRequestsAndCollectivesDoNotAllocate(t *testing.T) {
	for _, s := range []setting{overShm, overTCP} {
		for _, size := range []int{8, 200_000} {
			ranks, ctx := s.join(t, 2), Context(t)
			starts := lessIfRacing(400)
			var rounds [2]func()
			for rank, g := range ranks {
				out, in := make([]byte, size), make([]byte, size)
				send, receive := Must(g.PrepareSend(1-rank, 0, Slice(out))), Must(g.PrepareRecv(1-rank, 0, Slice(in)))
				rounds[rank] = func() {
					Check(t, errors.Join(receive.Start(ctx), send.Start(ctx), ErrOf(send.Wait()), ErrOf(receive.Wait())))
					Check(t, Allreduce(ctx, g, in, out, Sum))
				}
			}
			other := Begin(func() error {
				for range starts + 1 {
					rounds[1]()
				}
				return nil
			})
			// The race detector makes pools forgetful.
			if allocations := testing.AllocsPerRun(starts, rounds[0]); allocations > 0 && !race.Enabled {
				t.Errorf("%d bytes over %s: %v allocations in a round", size, s.name, allocations)
			}
			Check(t, Await(t, other, "the other rank"))
		}
	}
}

// restartLoop has a request's callback restart it so many times, and then close
// it.
func restartLoop(ctx context.Context, r *Request, starts int, between func(start int) error) <-chan error {
	result, start := make(chan error, 1), 0 // unguarded, since calls do not overlap
	r.OnDone(func(_ Status, err error) {
		if err == nil {
			err = between(start)
		}
		start++
		if err == nil && start < starts {
			err = r.Start(ctx)
			if err == nil {
				return
			}
		}
		result <- errors.Join(err, r.Close(), ErrOf(r.Wait()))
	})
	if err := r.Start(ctx); err != nil {
		result <- err
	}
	return result
}

func TestACallbackMayRestartAndCloseItsOwnRequest(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, ctx := s.join(t, 2), Context(t)
		var loops []<-chan error
		for tag := range 8 {
			from, to, count, starts := tag%2, tag/2%2, 1, 1000
			if tag >= 4 {
				count, starts = 10_000, 100
			}
			out, in := make([]int, count), make([]int, count)
			loops = append(loops,
				restartLoop(ctx, Must(ranks[from].PrepareSend(to, tag, Slice(out))), starts, func(start int) error {
					out[0], out[count-1] = start+1, start+1
					return nil
				}),
				restartLoop(ctx, Must(ranks[to].PrepareRecv(from, tag, Slice(in))), starts, func(start int) error {
					return equal([]int{in[0], in[count-1]}, []int{start, start})
				}))
		}
		for _, result := range loops {
			Check(t, Await(t, result, "a request"))
		}
	})
}

func TestAReceiveWhoseMessageHasComeIsDoneAtOnceAndCallsBack(t *testing.T) {
	ctx, ranks, got := Context(t), overShm.join(t, 2), make([]byte, 3)
	Check(t, ranks[0].Send(ctx, 1, 7, Slice([]byte("hi"))))
	r, called := Must(ranks[1].PrepareRecv(AnySource, AnyTag, Slice(got))), make(chan Status, 1)
	r.OnDone(func(s Status, _ error) { called <- s })
	Check(t, r.Start(ctx))
	WantBytes(t, got, []byte("hi\x00"))
	want := Status{Source: 0, Tag: 7, Size: 2}
	if waited, told := Must(r.Wait()), Await(t, called, "the callback"); waited != want || told != want {
		t.Fatalf("Wait gave %+v and the callback %+v, want %+v", waited, told, want)
	}
}

func TestEveryTransferHasOneCallbackWhateverRacesWithIt(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks := s.join(t, 2)
		for round := range 150 {
			ctx, cancel := context.WithCancel(Context(t))
			var started, called atomic.Int32
			var racers sync.WaitGroup
			size := []int{8, 40_000}[round%2]
			buffers := [][]byte{make([]byte, size), make([]byte, size)}
			requests := []*Request{Must(ranks[0].PrepareSend(1, round, Slice(buffers[0]))), Must(ranks[1].PrepareRecv(0, round, Slice(buffers[1])))}
			for i, r := range requests {
				start := func() {
					if r.Start(ctx) == nil {
						started.Add(1)
					}
				}
				closeIt := func() { _ = r.Close() }
				actions := []func(){
					start, start, start, start, start, start, runtime.Gosched, runtime.Gosched,
					func() { _, _ = r.Poll() }, func() { r.Done() },
				}
				r.OnDone(func(Status, error) {
					defer called.Add(1)
					start()
					if rand.N(20) == 0 {
						closeIt()
					}
				})
				racers.Go(func() {
					for range 40 {
						actions[rand.N(len(actions))]()
					}
					if round%3 == 0 {
						cancel()
						_, _ = r.Wait()
					}
					closeIt()
					clear(buffers[i])
				})
			}
			racers.Wait()
			cancel()
			Eventually(t, fmt.Sprint("the callbacks of round ", round), func() bool { return called.Load() == started.Load() })
		}
	})
}

func TestACallbackMayBlockAndMayCloseTheGroup(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	r, result := Must(ranks[0].PrepareRecv(1, 0, Buffer{})), make(chan error)
	r.OnDone(func(Status, error) {
		result <- errors.Join(ErrOf(ranks[0].Recv(ctx, 1, 1, Buffer{})), ranks[0].Close())
	})
	Check(t, errors.Join(r.Start(ctx), ranks[1].Send(ctx, 0, 0, Buffer{}), ranks[1].Send(ctx, 0, 1, Buffer{})))
	Check(t, Await(t, result, "the callback"))
}

// A loop that only polls leaves Go no idle processor on which to hear of a message, for 10 ms at a time.
func TestPollingFindsAMessageWithNoHelpFromTheBackground(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, s := range []setting{overShm, overTCP} { // TLS is read by a goroutine
		ranks, ctx := s.join(t, 2), Context(t)
		receive := Must(ranks[0].PrepareRecv(1, 0, Buffer{}))
		for tag, hasCome := range []func() bool{
			func() bool { return Must(receive.Poll()) },
			func() bool { return ErrOf(ranks[0].Probe(Cancelled(), 1, 1)) == nil },
			func() bool { return ErrOf(ranks[0].Probe(Cancelled(), AnySource, 2)) == nil },
		} {
			polls := make([]int, 9)
			for round := range polls {
				if tag == 0 {
					Check(t, receive.Start(ctx))
				}
				send := Must(ranks[1].StartSend(ctx, 0, tag, Buffer{}))
				for !hasCome() && ctx.Err() == nil {
					polls[round]++
				}
				Must(send.Wait())
				if tag != 0 {
					Must(ranks[0].Recv(ctx, 1, tag, Buffer{}))
				}
			}
			slices.Sort(polls)
			if polls[len(polls)/2] > 10 {
				t.Errorf("over %s, messages with tag %d took %v polls", s.name, tag, polls)
			}
		}
	}
}

func TestACallbackMayEndItsGoroutine(t *testing.T) {
	g, ctx, called := overShm.join(t, 1)[0], Context(t), make(chan error)
	r := Must(g.PrepareSend(0, 0, Buffer{}))
	r.OnDone(func(_ Status, err error) {
		called <- err
		runtime.Goexit() // as t.Fatal does
	})
	for range 3 {
		Check(t, errors.Join(r.Start(ctx), ErrOf(r.Wait())))
	}
	for range 3 {
		Check(t, Await(t, called, "a callback"))
	}
}
