package weights_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/weights"
)

func TestMain(m *testing.M) { cudatest.Main(m) }

// The model of these tests is two matrices of bytes, "a" and "b", of four chunks each.
const (
	rows, columns = 1024, 1024
	matrixSize    = rows * columns
	modelSize     = 2 * matrixSize
	chunk         = 256 << 10
)

var secret = []byte("a secret that only tests have")

// content returns a whole model.
func content(seed byte) []byte { return Noise(seed, modelSize) }

// A cut is one rank's part of each matrix, along a dimension.
type cut struct{ dim, rank, ranks int }

var whole = cut{0, 0, 1}

func (c cut) box() (start, extent []int64) {
	start, extent = []int64{0, 0}, []int64{rows, columns}
	start[c.dim], extent[c.dim] = weights.Split(extent[c.dim], c.rank, c.ranks)
	return start, extent
}

// of slices a whole model.
func (c cut) of(model []byte) (part []byte) {
	start, extent := c.box()
	for matrix := range slices.Chunk(model, matrixSize) {
		for row := start[0]; row < start[0]+extent[0]; row++ {
			part = append(part, matrix[row*columns+start[1]:][:extent[1]]...)
		}
	}
	return part
}

func (c cut) size() int64 {
	_, extent := c.box()
	return 2 * extent[0] * extent[1]
}

func (c cut) in(buffer *ferry.Region) weights.Model {
	start, extent := c.box()
	m := weights.Model{Buffers: []*ferry.Region{buffer}}
	for i, name := range []string{"a", "b"} {
		m.Shards = append(m.Shards, weights.Shard{
			Name: name, DType: "U8", Shape: []int64{rows, columns}, Start: start, Extent: extent, Offset: int64(i) * c.size() / 2,
		})
	}
	return m
}

func newAgent(t testing.TB, name string, options ...func(*ferry.Config)) *ferry.Agent {
	cfg := ferry.Config{Secret: secret, Transports: []ferry.Transport{ferry.TCP()}, PeerTimeout: Patience}
	for _, option := range options {
		option(&cfg)
	}
	return Closing(t, Must(ferry.NewAgent(name, cfg)))
}

func at(agent *ferry.Agent) weights.Discovery {
	return weights.Discovery{Seeds: []string{agent.Addr()}}
}

// A trainer is all the ranks of a publisher, each with some rows.
type trainer struct {
	t          testing.TB
	agents     []*ferry.Agent
	bytes      [][]byte
	publishers []*weights.Publisher
	versions   []*weights.Version
	weights.Discovery
}

func newTrainer(t testing.TB, ranks int, options ...func(*ferry.Config)) *trainer {
	tr := &trainer{t: t}
	for rank := range ranks {
		agent, c := newAgent(t, fmt.Sprint("trainer-", rank), options...), cut{0, rank, ranks}
		bytes := make([]byte, c.size())
		cfg := weights.PublisherConfig{Discovery: tr.Discovery, Rank: rank, Ranks: ranks}
		tr.publishers = append(tr.publishers, Closing(t, Must(weights.NewPublisher(agent, "policy", c.in(Must(agent.Register(bytes))), cfg))))
		tr.agents, tr.bytes = append(tr.agents, agent), append(tr.bytes, bytes)
		tr.Discovery = at(tr.agents[0])
	}
	return tr
}

func (tr *trainer) publish(step int64, model []byte) {
	tr.takeBack()
	for rank, p := range tr.publishers {
		copy(tr.bytes[rank], cut{0, rank, len(tr.publishers)}.of(model))
		tr.versions = append(tr.versions, Must(p.Publish(Context(tr.t), step)))
	}
}

// takeBack closes the version, and overwrites the tensors.
func (tr *trainer) takeBack() {
	for rank, v := range tr.versions {
		Check(tr.t, v.Close())
		clear(tr.bytes[rank])
	}
	tr.versions = nil
}

// wait returns rank 0's report, once every rank has one.
func (tr *trainer) wait(subscribers int) (report weights.Report) {
	tr.t.Helper()
	for _, v := range slices.Backward(tr.versions) {
		var err error
		report, err = v.Wait(Context(tr.t), subscribers)
		Check(tr.t, err)
	}
	return report
}

// die ends the agents, with no word from the publishers.
func (tr *trainer) die() {
	for _, agent := range tr.agents {
		Check(tr.t, agent.Close())
	}
}

// A server is one subscriber.
type server struct {
	*weights.Subscriber
	t     testing.TB
	agent *ferry.Agent
	cut   cut
	bytes []byte
}

func newServer(t testing.TB, name string, c cut, d weights.Discovery, options ...func(*ferry.Config)) *server {
	s := &server{t: t, agent: newAgent(t, name, options...), cut: c, bytes: make([]byte, c.size())}
	return s.subscribe(Must(s.agent.Register(s.bytes)), weights.SubscriberConfig{Discovery: d})
}

// newHeldServer returns one that stops in the middle of an update when it is told to. The valve is its spare, or else its tensors.
func newHeldServer(t testing.TB, name string, d weights.Discovery, spare bool, options ...func(*ferry.Config)) (*server, *valve) {
	s, v := &server{t: t, agent: newAgent(t, name, options...), cut: whole}, &valve{bytes: make([]byte, modelSize)}
	region, cfg := Must(s.agent.Attach(v)), weights.SubscriberConfig{Discovery: d}
	s.bytes = v.bytes
	if spare {
		second := region
		cfg.Spare = func(int64) (*ferry.Region, error) { return second, nil }
		s.bytes = make([]byte, modelSize)
		region = Must(s.agent.Register(s.bytes))
	}
	s.subscribe(region, cfg)
	t.Cleanup(v.open)
	return s, v
}

func (s *server) subscribe(buffer *ferry.Region, cfg weights.SubscriberConfig) *server {
	s.Subscriber = Closing(s.t, Must(weights.NewSubscriber(s.agent, "policy", s.cut.in(buffer), cfg)))
	return s
}

func (s *server) begin() <-chan error {
	ctx := Context(s.t)
	return Begin(func() error { return ErrOf(s.Update(ctx)) })
}

func (s *server) update(step int64, model []byte) weights.Result {
	s.t.Helper()
	result, err := s.Update(Context(s.t))
	Check(s.t, err)
	s.holds(step, model)
	return result
}

func (s *server) holds(step int64, model []byte) {
	s.t.Helper()
	if got, ok := s.Step(); !ok || got != step {
		s.t.Fatalf("%s holds step %d (%v), want %d", s.agent.Name(), got, ok, step)
	}
	WantBytes(s.t, s.bytes, s.cut.of(model))
}

// A valve is a store that can hold up the writes to its second half.
type valve struct {
	bytes  []byte
	mu     sync.Mutex // the race detector cannot see the order that a peer's messages give
	gate   sync.RWMutex
	closed atomic.Bool
	held   atomic.Int32
	read   atomic.Int64
}

func (v *valve) shut() {
	v.gate.Lock()
	v.closed.Store(true)
}

func (v *valve) open() {
	if v.closed.Swap(false) {
		v.gate.Unlock()
	}
}

// awaitHeld returns once the first half has landed, and the subscriber can ask for no more.
func (v *valve) awaitHeld(t testing.TB) {
	t.Helper()
	Eventually(t, "writes to be held up", func() bool { return v.held.Load() >= 2 })
}

func (v *valve) WriteAt(p []byte, off int64) (int, error) {
	if off >= matrixSize {
		v.held.Add(1)
		v.gate.RLock()
		defer v.gate.RUnlock()
		v.held.Add(-1)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return copy(v.bytes[off:], p), nil
}

func (v *valve) ReadAt(p []byte, off int64) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.read.Add(int64(len(p)))
	return copy(p, v.bytes[off:]), nil
}

func (v *valve) Size() int64  { return int64(len(v.bytes)) }
func (v *valve) Close() error { return nil }

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// wantReport checks the names, as in "[a b] [] [c]" for those that are updated, pending and failed.
func wantReport(t testing.TB, r weights.Report, names string) {
	t.Helper()
	var failed []string
	for _, f := range r.Failed {
		failed = append(failed, f.Subscriber)
	}
	want(t, fmt.Sprintf("the report %+v", r), fmt.Sprint(r.Updated, r.Pending, failed), names)
}
