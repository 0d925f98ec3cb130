package group

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var sizes = []int{0, 1, 84, 85, 4096, wire.MaxEager, wire.MaxEager + 1, 128 << 10, 512<<10 + 1, large, 5 << 20}

func TestMessagesOfEverySizeReachOthersAndOneself(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, ctx := s.join(t, 2), Context(t)
		for to, path := range []string{"local", s.path} {
			if got := ranks[0].Path(to); got != path {
				t.Errorf("the path to rank %d is %q", to, got)
			}
			for tag, size := range sizes {
				message, room := Noise(byte(tag), size), Filled(7, size+3)
				send := Must(ranks[0].StartSend(ctx, to, tag, Slice(message)))
				if got := Must(ranks[to].Recv(ctx, 0, tag, Slice(room))); got != (Status{0, tag, int64(size)}) {
					t.Fatalf("got %+v for %d bytes", got, size)
				}
				Must(send.Wait())
				WantBytes(t, room, append(message, 7, 7, 7))
			}
		}
	})
}

func TestMessagesDoNotOvertakeEachOther(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		const messages = 300
		ranks := s.join(t, 3)
		sizeOf := func(i int) int { return []int{1, 9000, 1, 70_000, 3}[i%5] }
		run(t, ranks, func(ctx context.Context, g *Group) (err error) {
			if g.Rank() > 0 {
				var sends []*Request
				for i := range messages {
					sends = append(sends, Must(g.StartSend(ctx, 0, i%3, Slice(Filled(byte(i), sizeOf(i))))))
				}
				for _, send := range sends {
					err = errors.Join(err, ErrOf(send.Wait()))
				}
				return err
			}
			next, room := make([]int, 3), make([]byte, 70_000)
			for range 2 * messages {
				status := Must(g.Recv(ctx, AnySource, AnyTag, Slice(room)))
				i := next[status.Source]
				next[status.Source]++
				if status.Tag != i%3 || equal(room[:status.Size], Filled(byte(i), sizeOf(i))) != nil {
					return fmt.Errorf("got %+v in place of message %d", status, i)
				}
			}
			return nil
		})
	})
}

func TestReceivesAreServedInTheOrderOfTheirStarts(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	patterns := [][2]int{{AnySource, 5}, {1, 6}, {1, AnyTag}, {AnySource, AnyTag}, {1, 5}}
	got := make([]int, len(patterns))
	var receives []*Request
	for i, p := range patterns {
		receives = append(receives, Must(ranks[0].StartRecv(ctx, p[0], p[1], Slice(got[i:i+1]))))
	}
	for i, tag := range []int{5, 5, 5, 5, 6} {
		Check(t, ranks[1].Send(ctx, 0, tag, Slice([]int{i})))
	}
	for _, r := range receives {
		Must(r.Wait())
	}
	Check(t, equal(got, []int{0, 4, 1, 2, 3}))
}

func TestAReceiveReachesPastMessagesThatNobodyWants(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	for range 2 * wire.EagerCredit / wire.MaxEager {
		Must(ranks[1].StartSend(ctx, 0, 1, Slice(make([]byte, wire.MaxEager))))
	}
	send, got := Must(ranks[1].StartSend(ctx, 0, 2, Slice([]int{42}))), make([]int, 1)
	Must(ranks[0].Recv(ctx, 1, 2, Slice(got)))
	Must(send.Wait())
	Check(t, equal(got, []int{42}))
	run(t, ranks, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })
}

func TestProbeLeavesTheMessage(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	WantError(t, ErrOf(ranks[0].Probe(Cancelled(), AnySource, AnyTag)), context.Canceled, "probe any rank with any tag")
	for _, size := range []int{small, large} {
		var status Status
		probed := Begin(func() (err error) { status, err = ranks[0].Probe(ctx, AnySource, 9); return err })
		WantPending(t, probed, "a probe with no message")
		send := Must(ranks[1].StartSend(ctx, 0, 9, Slice(Noise(1, size))))
		Check(t, Await(t, probed, "the probe"))
		if polled := Must(ranks[0].Probe(Cancelled(), 1, AnyTag)); status != (Status{1, 9, int64(size)}) || polled != status {
			t.Fatalf("got %+v and then %+v", status, polled)
		}
		room := make([]byte, status.Size)
		Must(ranks[0].Recv(ctx, status.Source, status.Tag, Slice(room)))
		Must(send.Wait())
		WantBytes(t, room, Noise(1, size))
	}
}

func TestAReceiveThatIsTooSmallFailsAndWritesNothing(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, ctx := s.join(t, 2), Context(t)
		for _, size := range []int{small, large} {
			send, room := Must(ranks[1].StartSend(ctx, 0, 3, Slice(Noise(1, size)))), make([]byte, size)
			status, err := ranks[0].Recv(ctx, 1, 3, Slice(room[:size-1]))
			WantError(t, err, ferry.ErrRange, fmt.Sprintf("a message of %d bytes from rank 1", size))
			WantBytes(t, room, make([]byte, size))
			if _, err := send.Wait(); status.Size != int64(size) || errors.Is(err, ferry.ErrRange) != (size == large) {
				t.Fatalf("the receiver got %+v, and the sender %v", status, err)
			}
		}
		WantError(t, ErrOf(ranks[0].Probe(Cancelled(), 1, 3)), context.Canceled)
	})
}

func TestUnexpectedMessagesTakeBoundedMemory(t *testing.T) {
	const size = 4096
	messages := max(lessIfRacing(20_000), 10_000) // 80 MB, or 40
	ranks, ctx := overShm.join(t, 2), Context(t)
	content, sends := Noise(1, messages+size), make([]*Request, messages)
	for i := range sends {
		sends[i] = Must(ranks[1].PrepareSend(0, i, Slice(content[i:][:size])))
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	for _, send := range sends {
		Check(t, send.Start(ctx))
	}
	Must(ranks[0].Probe(ctx, 1, 8000))
	run(t, ranks, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })
	WantError(t, ErrOf(ranks[0].Probe(Cancelled(), 1, 9000)), context.Canceled)
	if grown := heap() - before; grown > 4<<20 {
		t.Errorf("the messages take %d bytes", grown)
	}

	room := make([]byte, size)
	for i, send := range sends {
		Must(ranks[0].Recv(ctx, 1, AnyTag, Slice(room)))
		WantBytes(t, room, content[i:][:size])
		Must(send.Wait())
	}
}

func TestBadArgumentsOfMessages(t *testing.T) {
	g, ctx := overShm.join(t, 1)[0], Context(t)
	region := Must(newAgent(t).Alloc(10))
	for phrase, err := range map[string]error{
		"send to rank 1 with tag 0: bad range: the group has ranks 0 to 0": g.Send(ctx, 1, 0, Buffer{}),
		"send to any rank":     g.Send(ctx, AnySource, 0, Buffer{}),
		"with any tag":         g.Send(ctx, 0, AnyTag, Buffer{}),
		"tags run from 0":      ErrOf(g.Recv(ctx, 0, math.MaxInt32+1, Buffer{})),
		"receive from rank -2": ErrOf(g.PrepareRecv(-2, 0, Buffer{})),
		"probe rank 0":         ErrOf(g.Probe(ctx, 0, -2)),
		"send to rank 0":       ErrOf(g.StartSend(ctx, 0, 0, List(region.Range(5, 6)))),
		"find the path":        g.Fallback(1),
	} {
		WantError(t, err, ferry.ErrRange, phrase)
	}
	Check(t, g.Send(ctx, 0, math.MaxInt32, List(ferry.List{})))
}

func TestACancelledReceiveLosesNoMessage(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	for _, size := range []int{small, large} {
		brief, cancel := context.WithCancel(ctx)
		first, second := make([]byte, size), make([]byte, size)
		receive := Must(ranks[0].StartRecv(brief, 1, 0, Slice(first)))
		cancel()
		send := Must(ranks[1].StartSend(ctx, 0, 0, Slice(Noise(1, size))))
		Must(ranks[0].Recv(ctx, 1, 0, Slice(second)))
		WantError(t, ErrOf(receive.Wait()), context.Canceled)
		Must(send.Wait())
		WantBytes(t, first, make([]byte, size))
		WantBytes(t, second, Noise(1, size))
	}
}

func TestACancelledSendIsWithdrawn(t *testing.T) {
	ranks, ctx := overShm.join(t, 2), Context(t)
	brief, cancel := context.WithCancel(ctx)
	sent := Begin(func() error { return ranks[1].Send(brief, 0, 1, Slice(make([]byte, large))) })
	Must(ranks[0].Probe(ctx, 1, 1))
	cancel()
	WantError(t, Await(t, sent, "the send"), context.Canceled)
	Check(t, ranks[1].Send(ctx, 0, 2, Buffer{}))
	if status := Must(ranks[0].Recv(ctx, 1, AnyTag, Buffer{})); status.Tag != 2 {
		t.Fatalf("got %+v", status)
	}
}

// The race detector, or else the final comparison, shows a buffer that is touched after its call returned.
func TestReturnedMeansReleasedWheneverEitherEndGivesUp(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, ctx := s.join(t, 2), Context(t)
		message, src, dst := Noise(1, large), make([]byte, large), make([]byte, large)
		for round := range 40 {
			copy(src, message)
			send := Must(ranks[0].StartSend(ctx, 1, round, Slice(src)))
			receive := Must(ranks[1].StartRecv(ctx, 0, round, Slice(dst)))
			Must(send.Poll())
			for range rand.N(200) {
				runtime.Gosched()
			}
			if round%2 == 0 {
				Check(t, send.Close())
				clear(src)
				Check(t, ranks[0].Send(ctx, 1, 1000, Buffer{}))
				Must(ranks[1].Recv(ctx, 0, 1000, Buffer{}))
			}
			Check(t, receive.Close())
			if _, err := receive.Wait(); err == nil {
				WantBytes(t, dst, message)
			}
			clear(dst)
			run(t, ranks, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })
			Check(t, send.Close())
			WantBytes(t, dst, make([]byte, large))
		}
	})
}

// A call is a send or a receive in a storm. It was started at some tick between
// first and last.
type call struct {
	from, to, tag, length int
	first, last           int64
	err                   error
}

func (c *call) precedes(other *call) bool { return c.last < other.first }

func (c *call) wants(send *call) bool {
	return c.to == send.to && (c.from == send.from || c.from == AnySource) && (c.tag == send.tag || c.tag == AnyTag)
}

// A storm is random traffic, in which every element of a message is its index in sends.
type storm struct {
	ranks    []*Group
	ticks    atomic.Int64
	sends    []call
	receives []atomic.Pointer[call] // of each send
}

var stormLengths = []int{1, 1, 2, 30, 1000, wire.MaxEager / 8, wire.MaxEager/8 + 1, 40_000}

// perform makes a call in one of several ways. If it is impatient, it soon gives up.
func (s *storm) perform(ctx context.Context, random *rand.Rand, c *call, impatient bool,
	block func(context.Context) (Status, error), request *Request,
) (status Status) {
	if impatient {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Duration(random.IntN(200))*time.Microsecond)
		defer cancel()
	}
	way := random.IntN(5)
	c.first = s.ticks.Add(1)
	if way == 0 {
		status, c.err = block(ctx)
	} else {
		c.err = request.Start(ctx)
	}
	c.last = s.ticks.Add(1)
	if way == 0 || c.err != nil {
		return status
	}
	switch {
	case way == 1:
		<-request.Done()
	case way == 2:
		_, _ = request.Poll()
	case way == 3 && impatient:
		_ = request.Close()
	}
	status, c.err = request.Wait()
	return status
}

func (s *storm) send(ctx context.Context, random *rand.Rand, from, index int) {
	g, c := s.ranks[from], &s.sends[index]
	*c = call{from: from, to: random.IntN(g.Size()), tag: random.IntN(3), length: stormLengths[random.IntN(len(stormLengths))]}
	message := slices.Repeat([]int{index}, c.length)
	b := Slice(message)
	s.perform(ctx, random, c, random.IntN(5) == 0,
		func(ctx context.Context) (Status, error) { return Status{}, g.Send(ctx, c.to, c.tag, b) }, Must(g.PrepareSend(c.to, c.tag, b)))
	message[0], message[c.length-1] = -1, -1
}

func (s *storm) receive(ctx context.Context, random *rand.Rand, to int, room []int) error {
	g, c, b := s.ranks[to], &call{from: AnySource, to: to, tag: AnyTag}, Slice(room)
	selective := random.IntN(2) == 0
	if selective {
		c.from, c.tag = random.IntN(g.Size()+1)-1, random.IntN(4)-1
	}
	status := s.perform(ctx, random, c, selective,
		func(ctx context.Context) (Status, error) { return g.Recv(ctx, c.from, c.tag, b) }, Must(g.PrepareRecv(c.from, c.tag, b)))
	if c.err != nil {
		return unlessGivenUp(c.err)
	}
	index := room[0]
	send := &s.sends[index]
	if status != (Status{send.from, send.tag, int64(8 * send.length)}) || !c.wants(send) || s.receives[index].Swap(c) != nil {
		return fmt.Errorf("%+v got message %d as %+v, wrongly or for the second time", c, index, status)
	}
	return equal(room[:send.length], slices.Repeat([]int{index}, send.length))
}

func unlessGivenUp(err error) error {
	for _, kind := range []error{context.Canceled, context.DeadlineExceeded, ferry.ErrClosed, ferry.ErrRevoked} {
		if errors.Is(err, kind) {
			return nil
		}
	}
	return err
}

func (s *storm) check(t *testing.T) {
	for i := range s.sends {
		send, receive := &s.sends[i], s.receives[i].Load()
		Check(t, unlessGivenUp(send.err))
		if receive == nil && send.err == nil {
			t.Fatalf("message %d is lost: %+v", i, send)
		}
		for j := range s.sends {
			later, sooner := &s.sends[j], s.receives[j].Load()
			if receive != nil && sooner != nil && send.from == later.from && send.precedes(later) && sooner.precedes(receive) && sooner.wants(send) {
				t.Fatalf("message %d has overtaken message %d: %+v, %+v", j, i, later, send)
			}
		}
	}
}

func TestAStormOfMessagesKeepsMPIsOrderAndLosesNone(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, over setting) {
		const size, goroutines = 3, 9 // of each kind
		each, ctx := lessIfRacing(150), Context(t)
		s := &storm{ranks: over.join(t, size), sends: make([]call, goroutines*each), receives: make([]atomic.Pointer[call], goroutines*each)}
		sending, stop := context.WithCancel(ctx)
		defer stop()
		received := Begin(func() error {
			return errors.Join(atOnce(goroutines, func(i int) (err error) {
				random, room := rand.New(rand.NewPCG(1, uint64(i))), make([]int, slices.Max(stormLengths))
				for err == nil && sending.Err() == nil {
					err = s.receive(sending, random, i%size, room)
				}
				return err
			})...)
		})
		checkAll(t, atOnce(goroutines, func(i int) (err error) {
			random := rand.New(rand.NewPCG(2, uint64(i)))
			for n := 0; n < each && err == nil; n++ {
				s.send(ctx, random, i%size, i*each+n)
				if i < size && n%10 == 0 {
					err = s.ranks[i].Barrier(ctx)
				}
			}
			return err
		}))
		stop()
		Check(t, Await(t, received, "the receivers"))

		// A withdrawal is sure to have come once a later message has.
		random, room := rand.New(rand.NewPCG(3, 0)), make([]int, slices.Max(stormLengths))
		for to, g := range s.ranks {
			for _, other := range s.ranks {
				Check(t, errors.Join(ErrOf(other.StartSend(ctx, to, 9, Buffer{})), ErrOf(g.Recv(ctx, other.Rank(), 9, Buffer{}))))
			}
			for ErrOf(g.Probe(Cancelled(), AnySource, AnyTag)) == nil {
				Check(t, errors.Join(s.receive(ctx, random, to, room), ctx.Err()))
			}
		}
		Check(t, ctx.Err())
		s.check(t)
	})
}
