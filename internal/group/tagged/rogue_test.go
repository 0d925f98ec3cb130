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

type frame struct {
	wire.Mail
	body int
}

// A rogue is a rank that sends what it is told to, and ignores what it gets.
type rogue struct {
	line    *engine.Endpoint
	mu      sync.Mutex
	frames  []frame
	content []byte
	offered atomic.Bool
}

func (r *rogue) Connected(line *engine.Endpoint) { r.line = line }
func (r *rogue) Disconnected(error)              {}
func (r *rogue) Urgent() bool                    { return r.HasOutput() }
func (r *rogue) Streaming() bool                 { return false }

func (r *rogue) Receive(h wire.Header, _ []byte, _ int) error {
	if wire.MailKind(h.Slot) == wire.MailOffer {
		r.offered.Store(true)
	}
	return nil
}

func (r *rogue) ReceiveBody(left int) (int, error) {
	return r.line.Transport().Read([][]byte{make([]byte, left)}, left, memcopy.Cached)
}

func (r *rogue) HasOutput() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.frames) > 0
}

func (r *rogue) Transmit() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.frames[0]; r.line.HasRoom(f.body) {
		_ = r.line.Send(f.Append(r.line.NewHead(f.Header())), [][]byte{r.content[:f.body]}, f.body)
		r.frames = r.frames[1:]
	}
}

// A scene is rank 0, with an operation of each kind under way, and a rogue as rank 1.
type scene struct {
	box    *Box
	rogue  *rogue
	memory []byte // every other kilobyte is a buffer
	ops    []*Op
}

const room = 1 << 10

func onRealTransports(t *testing.T, test func(*testing.T, transport.Transport)) {
	t.Run("tcp", func(t *testing.T) { test(t, tcp.Transport{}) })
	if runtime.GOOS == "linux" {
		t.Run("shm", func(t *testing.T) { test(t, shm.Transport{}) })
	}
}

func withScene(t *testing.T, over transport.Transport, test func(*scene)) {
	var agents [2]*engine.Agent
	var runs [2]wire.InstanceID
	for i := range agents {
		agents[i] = Must(engine.NewAgent(engine.Config{
			Name: "rank", Listen: "127.0.0.1:0", PeerTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler),
			Transports: []transport.Transport{over}, Limits: engine.DefaultLimits,
		}))
		runs[i] = Must(wire.ParseTicket(agents[i].Ticket())).Instance
	}
	ctx, office := Context(t), NewOffice(2, 1, Pinning{})
	s := &scene{box: office.Open(0), rogue: &rogue{content: Filled(1, wire.MaxBody)}, memory: make([]byte, 7*room)}
	s.box.Admit([]int{0, 1}, 0)
	agents[0].Expect(map[wire.InstanceID]engine.Expected{runs[0]: {Handler: office.Tenant(0)}, runs[1]: {Handler: office.Tenant(1)}})
	agents[1].Expect(map[wire.InstanceID]engine.Expected{runs[0]: {Handler: s.rogue}})
	for _, agent := range agents {
		Must(agent.Connect(ctx, agents[0].Ticket()))
	}
	office.AwaitRoutes(ctx)

	buffer := func(i int) Buffer { return OfMemory(s.memory[i*room:][:room]) }
	for _, spec := range []Spec{
		{Verb: Receive, Peer: Any, Tag: 0, Buffer: buffer(1)},
		{Verb: Receive, Peer: 1, Buffer: buffer(3), class: wire.Collective, with: make([]byte, room), typ: reduce.Int64, op: reduce.Sum},
		{Verb: Receive, Peer: 1, Tag: 1, Buffer: buffer(5)},
		{Verb: Send, Peer: 1, Buffer: OfMemory(make([]byte, 2*wire.MaxEager))},
	} {
		op := s.box.Prepare(spec)
		Check(t, op.Start(ctx))
		s.ops = append(s.ops, op)
	}
	Eventually(t, "the offer, before which an answer would be ignored", s.rogue.offered.Load)
	test(s)

	Check(t, agents[1].Close())
	for _, op := range s.ops {
		Await(t, op.Done(), "an operation")
		if err := op.Wait().Err; err != nil {
			WantPlainText(t, err)
		}
	}
	office.Close()
	Check(t, agents[0].Close())
	for i := 0; i < len(s.memory); i += 2 * room {
		WantBytes(t, s.memory[i:][:room], make([]byte, room))
	}
}

func (s *scene) send(frames ...frame) {
	s.rogue.mu.Lock()
	s.rogue.frames = append(s.rogue.frames, frames...)
	s.rogue.mu.Unlock()
	s.rogue.line.Flush()
}

func TestARankThatBreaksTheRulesIsLost(t *testing.T) {
	offer := frame{Mail: wire.Mail{Kind: wire.MailOffer, ID: 1, Size: room}}
	toCombine := frame{Mail: wire.Mail{Kind: wire.MailOffer, Class: wire.Collective, ID: 1, Size: room}}
	var offers []frame
	for id := range uint32(wire.OfferCredit/wire.EnvelopeCost + 1) {
		offers = append(offers, frame{Mail: wire.Mail{Kind: wire.MailOffer, Tag: 9, ID: id}})
	}
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		for _, c := range []struct {
			phrase string
			frames []frame
		}{
			{"without credit", slices.Repeat([]frame{{wire.Mail{Kind: wire.MailEager, Tag: 9}, wire.MaxEager}}, wire.EagerCredit/wire.MaxEager)},
			{"without credit", offers},
			{"a body of", []frame{{wire.Mail{Kind: wire.MailEager}, wire.MaxEager + 1}}},
			{"a second offer", []frame{offer, offer}},
			{"not asked for", []frame{offer, {wire.Mail{Kind: wire.MailData, ID: 1}, room + 1}}},
			{"not asked for", []frame{toCombine, {wire.Mail{Kind: wire.MailData, ID: 1}, 7}}},
			{"an answer", []frame{{Mail: wire.Mail{Kind: wire.MailLanded, ID: 1}}}},
			{"an answer", []frame{{Mail: wire.Mail{Kind: wire.MailAccept, ID: 1, Size: 2*wire.MaxEager + 1}}}},
			{"has not just replaced", []frame{{Mail: wire.Mail{Kind: wire.MailRewind, ID: 1}}}},
			{"news of rank 2", []frame{{Mail: wire.Mail{Kind: wire.MailBreak, ID: 2}}}},
		} {
			t.Run(c.phrase, func(t *testing.T) {
				withScene(t, over, func(s *scene) {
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
		landed := 0
		for range 100 {
			withScene(t, over, func(s *scene) {
				for range 12 {
					kinds := []wire.MailKind{wire.MailOffer, wire.MailData, wire.MailData, wire.MailKind(random.IntN(int(wire.MailBreak) + 1))}
					f := frame{Mail: wire.Mail{
						Kind: kinds[random.IntN(len(kinds))], Class: wire.Class(random.IntN(2)), Tag: random.Uint32N(2), ID: random.Uint32N(3),
						Size: int64(sizes[random.IntN(len(sizes))]), Text: "\x1b[2J\n", Counts: wire.Counts{Taken: random.Uint32()},
					}}
					if f.Kind == wire.MailEager || f.Kind == wire.MailData {
						f.body = int(f.Size)
					}
					s.send(f)
				}
				s.send(frame{Mail: wire.Mail{Kind: wire.MailResume + 1}})
				for _, op := range s.ops[:3] {
					if err := op.Wait().Err; err == nil {
						landed++
					} else if errors.Is(err, errs.ErrClosed) {
						t.Error(err)
					}
				}
			})
		}
		if landed == 0 {
			t.Error("no frame got as far as a buffer")
		}
	})
}
