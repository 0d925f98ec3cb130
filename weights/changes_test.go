package weights_test

import (
	"context"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/weights"
)

// flipped returns a model with one bit changed at each offset.
func flipped(model []byte, offsets ...int) []byte {
	model = slices.Clone(model)
	for _, off := range offsets {
		model[off] ^= 1
	}
	return model
}

func TestOnlyChangedChunksAreSentAndRelayed(t *testing.T) {
	tr := newTrainer(t, 2)
	first, second := newServer(t, "first", whole, tr.Discovery), newServer(t, "second", whole, tr.Discovery)
	column, slow := newServer(t, "column", cut{1, 1, 2}, tr.Discovery), newServer(t, "slow", whole, tr.Discovery)
	model := content(1)
	tr.publish(0, model)
	for _, s := range []*server{first, second, column, slow} {
		s.update(0, model)
	}
	for step, offsets := range [][]int{{}, {chunk - 1}, {modelSize - 1, 2*chunk + 900}, {chunk - 1}} {
		step, changed := int64(step+1), int64(len(offsets)*chunk)
		model = flipped(model, offsets...)
		tr.publish(step, model)
		want(t, "the first's result", first.update(step, model), weights.Result{Step: step, Bytes: changed, PublisherBytes: changed})
		want(t, "the second's result", second.update(step, model), weights.Result{Step: step, Bytes: changed})
		want(t, "the column's bytes", column.update(step, model).Bytes, changed) // its chunks have twice the rows, and half the columns
	}
	want(t, "the bytes of one that has missed steps", slow.update(4, model).Bytes, 3*chunk)
}

func TestAStoreIsSentEveryTimeUnlessItIsFrozenOrHashed(t *testing.T) {
	for name, c := range map[string]struct {
		cfg        weights.PublisherConfig
		sent, read int64
	}{
		"default": {weights.PublisherConfig{}, modelSize, modelSize},
		"frozen":  {weights.PublisherConfig{Frozen: []string{"a"}}, matrixSize, matrixSize},
		"hashed":  {weights.PublisherConfig{HashStores: true}, chunk, modelSize + chunk},
	} {
		t.Run(name, func(t *testing.T) {
			agent, store := newAgent(t, "trainer"), &valve{bytes: content(1)}
			p := Closing(t, Must(weights.NewPublisher(agent, "policy", whole.in(Must(agent.Attach(store))), c.cfg)))
			s := newServer(t, "server", whole, at(agent))
			v := Must(p.Publish(Context(t), 1))
			s.update(1, content(1))
			Check(t, v.Close())

			store.bytes[modelSize-1]++
			store.read.Store(0)
			Must(p.Publish(Context(t), 2))
			want(t, "the bytes sent", s.update(2, store.bytes).Bytes, c.sent)
			want(t, "the bytes read", store.read.Load(), c.read)
		})
	}
}

func TestScatteredAndTiedTensorsAreHashedAndSentOnce(t *testing.T) {
	agent, bytes := newAgent(t, "trainer"), content(1)
	transposed := weights.Shard{Name: "a", DType: "U8", Shape: []int64{2, chunk}, Strides: []int64{1, 2}}
	tied := transposed
	tied.Name = "b"
	model := weights.Model{Buffers: []*ferry.Region{Must(agent.Register(bytes))}, Shards: []weights.Shard{transposed, tied}}
	p := Closing(t, Must(weights.NewPublisher(agent, "policy", model, weights.PublisherConfig{})))
	other, got := newAgent(t, "server"), make([]byte, 2*chunk)
	model.Buffers = []*ferry.Region{Must(other.Register(got))}
	s := Closing(t, Must(weights.NewSubscriber(other, "policy", model, weights.SubscriberConfig{Discovery: at(agent)})))
	for step, sent := range []int64{2 * chunk, chunk} {
		bytes[7]++
		v := Must(p.Publish(Context(t), int64(step)))
		want(t, "the bytes sent", Must(s.Update(Context(t))).Bytes, sent)
		WantBytes(t, got, bytes[:2*chunk])
		Check(t, v.Close())
	}
}

func TestARestartedTrainersStepsSayNothingAboutWhatIsHeld(t *testing.T) {
	tr := newTrainer(t, 1)
	s := newServer(t, "server", whole, tr.Discovery)
	tr.publish(7, content(1))
	s.update(7, content(1))
	for seed, step := range []int64{7, 3} {
		address := tr.agents[0].Addr()
		tr.die()
		tr = newTrainer(t, 1, func(cfg *ferry.Config) { cfg.Listen = address })
		model := content(byte(seed + 2))
		tr.publish(step, model)
		want(t, "the bytes", s.update(step, model).Bytes, modelSize)
	}
}

func TestUpdateToDoesNotTakeAnEarlierTrainersStepForARestartedOnes(t *testing.T) {
	tr := newTrainer(t, 1)
	s := newServer(t, "server", whole, tr.Discovery)
	tr.publish(7, content(1))
	s.update(7, content(1))
	for seed, step := range []int64{7, 3} {
		address := tr.agents[0].Addr()
		tr.die()
		Eventually(t, "the trainer to be missed", func() bool { return !weights.HasTracker(s.Subscriber) })
		tr = newTrainer(t, 1, func(cfg *ferry.Config) { cfg.Listen = address })
		model := content(byte(seed + 2))
		tr.publish(step, model)
		if seed > 0 {
			Eventually(t, "the trainer to be found", func() bool { return weights.HasTracker(s.Subscriber) })
		}
		Must(s.UpdateTo(Context(t), step))
		s.holds(step, model)
	}
}

func TestUpdateToDoesNotTakeAnEarlierTrainersStepFromTheSpare(t *testing.T) {
	tr := newTrainer(t, 1)
	s := newAllocServer(t, "server", tr.Discovery, true)
	tr.publish(7, content(1))
	s.update(7, content(1))
	s.Invalidate()
	address := tr.agents[0].Addr()
	tr.die()
	Eventually(t, "the trainer to be missed", func() bool { return !weights.HasTracker(s.Subscriber) })
	tr = newTrainer(t, 1, func(cfg *ferry.Config) { cfg.Listen = address })
	Eventually(t, "the trainer to be found", func() bool { return weights.HasTracker(s.Subscriber) })
	WantError(t, ErrOf(s.UpdateTo(briefly(t), 3)), context.DeadlineExceeded)
	tr.publish(3, content(2))
	Must(s.UpdateTo(Context(t), 3))
	s.holds(3, content(2))
}

func TestInvalidatedTensorsAreFilledAgainAndNotRelayed(t *testing.T) {
	tr := newTrainer(t, 1)
	first, store := newHeldServer(t, "first", tr.Discovery, false)
	second := newServer(t, "second", whole, tr.Discovery)
	tr.publish(1, content(1))
	first.update(1, content(1))
	first.Invalidate()
	Must(store.WriteAt([]byte{^content(1)[0]}, 0)) // which no sample sees
	want(t, "the second's bytes from the publisher", second.update(1, content(1)).PublisherBytes, modelSize)
	want(t, "the first's result", first.update(1, content(1)), weights.Result{Step: 1, Bytes: modelSize})
}

func TestInvalidateFailsAnUpdateThatIsWriting(t *testing.T) {
	tr := newTrainer(t, 1)
	s, valve := newHeldServer(t, "server", tr.Discovery, false)
	newServer(t, "idle", whole, tr.Discovery)
	tr.publish(1, content(1))
	valve.shut()
	update := s.begin()
	valve.awaitHeld(t)
	s.Invalidate()
	Must(valve.WriteAt(make([]byte, 16), 0))
	valve.open()
	WantError(t, Await(t, update, "the update"), weights.ErrTorn, "invalidated")
	s.update(1, content(1))
}

func TestAStoreThatWasRewrittenWithoutInvalidateIsNeitherSkippedNorRelayed(t *testing.T) {
	tr := newTrainer(t, 1)
	first, one := newHeldServer(t, "first", tr.Discovery, false)
	second, two := newHeldServer(t, "second", tr.Discovery, false)
	tr.publish(1, content(1))
	first.update(1, content(1))
	Must(one.WriteAt(make([]byte, matrixSize), matrixSize))
	WantError(t, second.update(1, content(1)).Fallback, ferry.ErrRevoked, "relay")

	Must(two.WriteAt(make([]byte, matrixSize), 0))
	tr.publish(2, content(1))
	second.update(2, content(1))
}

// newAllocServer has tensors that the race detector does not watch.
func newAllocServer(t testing.TB, name string, d weights.Discovery, spare bool) *server {
	s, cfg := &server{t: t, agent: newAgent(t, name), cut: whole}, weights.SubscriberConfig{Discovery: d}
	region := Must(s.agent.Alloc(modelSize))
	if spare {
		cfg.Spare = s.agent.Alloc
	}
	s.bytes = region.Bytes()
	return s.subscribe(region, cfg)
}

func TestOneBitThatWasChangedWithoutInvalidateIsNeitherKeptNorRelayed(t *testing.T) {
	tr, model := newTrainer(t, 1), content(1)
	s, spared := newAllocServer(t, "server", tr.Discovery, false), newAllocServer(t, "spared", tr.Discovery, true)
	for step := range int64(3) {
		tr.publish(step, model)
		s.update(step, model)
		s.bytes[3] ^= 1
	}
	store, _ := newHeldServer(t, "store", tr.Discovery, false) // which cannot check what it gets
	store.update(2, model)
	for _, s := range []*server{s, spared} {
		s.update(2, model)
		s.bytes[modelSize-1] ^= 1
		Must(s.UpdateTo(Context(t), 2))
		s.holds(2, model)
	}
}

func TestTornTensorsThatWereChangedWithoutInvalidateAreNotKept(t *testing.T) {
	tr := newTrainer(t, 1)
	first, held := newHeldServer(t, "first", tr.Discovery, false)
	second := newAllocServer(t, "second", tr.Discovery, false)
	tr.publish(1, content(1))
	held.shut()
	first.begin()
	held.awaitHeld(t)
	ctx, cancel := context.WithCancel(Context(t))
	update := Begin(func() error { return ErrOf(second.Update(ctx)) })
	Eventually(t, "the first half", func() bool { return weights.Landed(second.Subscriber) == matrixSize })
	cancel()
	WantError(t, Await(t, update, "the update"), weights.ErrTorn)
	second.bytes[3] ^= 1
	held.open()
	second.update(1, content(1))
}

func TestBytesThatChangeUnderARelayAreRefusedDownstream(t *testing.T) {
	tr := newTrainer(t, 1)
	first, held := newHeldServer(t, "first", tr.Discovery, false)
	second, third := newAllocServer(t, "second", tr.Discovery, false), newAllocServer(t, "third", tr.Discovery, false)
	tr.publish(1, content(1))
	held.shut()
	first.begin()
	held.awaitHeld(t)
	second.begin()
	Eventually(t, "the first half", func() bool { return weights.Landed(second.Subscriber) == matrixSize })
	second.bytes[3] ^= 1
	update := third.begin()
	Eventually(t, "the first half", func() bool { return weights.Landed(third.Subscriber) == matrixSize })
	held.open()
	Check(t, Await(t, update, "the update"))
	third.holds(1, content(1))
}
