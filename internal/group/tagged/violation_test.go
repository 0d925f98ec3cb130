package tagged

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Package group tests ranks that keep the rules. These do not.

func TestMain(m *testing.M) { leaktest.Main(m) }

type rawFrame struct {
	wire.Message
	body int
}

// A rawRank is a rank that sends the frames it is given, and ignores what it
// receives.
type rawRank struct {
	endpoint *engine.Endpoint
	mu       sync.Mutex
	frames   []rawFrame
	content  []byte
	gotRTS   atomic.Bool
}

func (r *rawRank) Connected(endpoint *engine.Endpoint) { r.endpoint = endpoint }
func (r *rawRank) Disconnected(error)                  {}
func (r *rawRank) Urgent() bool                        { return r.HasOutput() }
func (r *rawRank) Streaming() bool                     { return false }

func (r *rawRank) Receive(h wire.Header, _ []byte, _ int) error {
	if wire.MessageKind(h.Slot) == wire.MessageRTS {
		r.gotRTS.Store(true)
	}
	return nil
}

func (r *rawRank) ReceiveBody(left int) (int, error) {
	return r.endpoint.Transport().Read([][]byte{make([]byte, left)}, left, memcopy.Cached)
}

func (r *rawRank) HasOutput() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.frames) > 0
}

func (r *rawRank) Transmit() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.frames[0]; r.endpoint.HasRoom(f.body) {
		_ = r.endpoint.Send(f.Append(r.endpoint.NewHead(f.Header())), [][]byte{r.content[:f.body]}, f.body)
		r.frames = r.frames[1:]
	}
}

// A fixture is rank 0, with an operation of each kind under way, and a raw rank as
// rank 1.
type fixture struct {
	comm    *Comm
	rawRank *rawRank
	memory  []byte // every other kilobyte is a buffer
	ops     []*Op
}

const room = 1 << 10

func onRealTransports(t *testing.T, test func(*testing.T, transport.Transport)) {
	t.Run("tcp", func(t *testing.T) { test(t, tcp.Transport{}) })
	if runtime.GOOS == "linux" {
		t.Run("shm", func(t *testing.T) { test(t, shm.Transport{}) })
	}
}

func withFixture(t *testing.T, over transport.Transport, test func(*fixture)) {
	var agents [2]*engine.Agent
	var instances [2]wire.InstanceID
	for i := range agents {
		agents[i] = Must(engine.NewAgent(engine.Config{
			Name: "rank", Listen: "127.0.0.1:0", PeerTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler),
			Transports: []transport.Transport{over}, Limits: engine.DefaultLimits,
		}))
		instances[i] = Must(wire.ParseTicket(agents[i].Ticket())).Instance
	}
	ctx, matcher := Context(t), NewMatcher(2, 1, RegConfig{})
	s := &fixture{comm: matcher.Open(0), rawRank: &rawRank{content: Filled(1, wire.MaxBody)}, memory: make([]byte, 7*room)}
	s.comm.SetMembers([]int{0, 1}, 0)
	agents[0].Expect(map[wire.InstanceID]engine.Expected{instances[0]: {Handler: matcher.Handler(0)}, instances[1]: {Handler: matcher.Handler(1)}})
	agents[1].Expect(map[wire.InstanceID]engine.Expected{instances[0]: {Handler: s.rawRank}})
	for _, agent := range agents {
		Must(agent.Connect(ctx, agents[0].Ticket()))
	}
	matcher.AwaitConnected(ctx)

	buffer := func(i int) Buffer { return OfMemory(s.memory[i*room:][:room]) }
	for _, spec := range []Spec{
		{Kind: Receive, Peer: Any, Tag: 0, Buffer: buffer(1)},
		{Kind: Receive, Peer: 1, Buffer: buffer(3), class: wire.Collective, with: make([]byte, room), typ: reduce.Int64, op: reduce.Sum},
		{Kind: Receive, Peer: 1, Tag: 1, Buffer: buffer(5)},
		{Kind: Send, Peer: 1, Buffer: OfMemory(make([]byte, 2*wire.MaxEager))},
	} {
		op := s.comm.Prepare(spec)
		Check(t, op.Start(ctx))
		s.ops = append(s.ops, op)
	}
	Eventually(t, "the RTS, before which a reply would be ignored", s.rawRank.gotRTS.Load)
	test(s)

	Check(t, agents[1].Close())
	for _, op := range s.ops {
		Await(t, op.Done(), "an operation")
		if err := op.Wait().Err; err != nil {
			WantPlainText(t, err)
		}
	}
	matcher.Close()
	Check(t, agents[0].Close())
	for i := 0; i < len(s.memory); i += 2 * room {
		WantBytes(t, s.memory[i:][:room], make([]byte, room))
	}
}

func (s *fixture) send(frames ...rawFrame) {
	s.rawRank.mu.Lock()
	s.rawRank.frames = append(s.rawRank.frames, frames...)
	s.rawRank.mu.Unlock()
	s.rawRank.endpoint.Flush()
}

func TestARankThatBreaksTheRulesIsLost(t *testing.T) {
	rts := rawFrame{Message: wire.Message{Kind: wire.MessageRTS, ID: 1, Size: room}}
	toCombine := rawFrame{Message: wire.Message{Kind: wire.MessageRTS, Class: wire.Collective, ID: 1, Size: room}}
	var flood []rawFrame
	for id := range uint32(wire.RendezvousCredit/wire.EnvelopeCost + 1) {
		flood = append(flood, rawFrame{Message: wire.Message{Kind: wire.MessageRTS, Tag: 9, ID: id}})
	}
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		for _, c := range []struct {
			phrase string
			frames []rawFrame
		}{
			{"without credit", slices.Repeat([]rawFrame{{wire.Message{Kind: wire.MessageEager, Tag: 9}, wire.MaxEager}}, wire.EagerCredit/wire.MaxEager)},
			{"without credit", flood},
			{"a body of", []rawFrame{{wire.Message{Kind: wire.MessageEager}, wire.MaxEager + 1}}},
			{"a second RTS", []rawFrame{rts, rts}},
			{"not asked for", []rawFrame{rts, {wire.Message{Kind: wire.MessageData, ID: 1}, room + 1}}},
			{"not asked for", []rawFrame{toCombine, {wire.Message{Kind: wire.MessageData, ID: 1}, 7}}},
			{"a reply", []rawFrame{{Message: wire.Message{Kind: wire.MessageComplete, ID: 1}}}},
			{"a reply", []rawFrame{{Message: wire.Message{Kind: wire.MessageCTS, ID: 1, Size: 2*wire.MaxEager + 1}}}},
			{"has not just replaced", []rawFrame{{Message: wire.Message{Kind: wire.MessageRewind, ID: 1}}}},
			{"a revocation by rank 2", []rawFrame{{Message: wire.Message{Kind: wire.MessageRevoke, ID: 2}}}},
		} {
			t.Run(c.phrase, func(t *testing.T) {
				withFixture(t, over, func(s *fixture) {
					s.send(c.frames...)
					WantError(t, s.ops[2].Wait().Err, errs.ErrPeerLost, "rank 1", c.phrase)
				})
			})
		}
	})
}

func TestRandomFramesStayWithinTheBuffers(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		random, sizes := rand.New(rand.NewPCG(1, 2)), []int{1, 8, room / 2, room, room, room + 8}
		received := 0
		for range 100 {
			withFixture(t, over, func(s *fixture) {
				for range 12 {
					kinds := []wire.MessageKind{wire.MessageRTS, wire.MessageData, wire.MessageData, wire.MessageKind(random.IntN(int(wire.MessageRevoke) + 1))}
					f := rawFrame{Message: wire.Message{
						Kind: kinds[random.IntN(len(kinds))], Class: wire.Class(random.IntN(2)), Tag: random.Uint32N(2), ID: random.Uint32N(3),
						Size: int64(sizes[random.IntN(len(sizes))]), Text: "\x1b[2J\n", Counts: wire.Counts{Acked: random.Uint32()},
					}}
					if f.Kind == wire.MessageEager || f.Kind == wire.MessageData {
						f.body = int(f.Size)
					}
					s.send(f)
				}
				s.send(rawFrame{Message: wire.Message{Kind: wire.MessageResume + 1}})
				for _, op := range s.ops[:3] {
					if err := op.Wait().Err; err == nil {
						received++
					} else if errors.Is(err, errs.ErrClosed) {
						t.Error(err)
					}
				}
			})
		}
		if received == 0 {
			t.Error("no frame got as far as a buffer")
		}
	})
}
