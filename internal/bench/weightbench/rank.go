package weightbench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/store/cuda"
	"github.com/ferry-xfer/ferry/weights"
)

// What rank 0 asks of the ranks, in this order. The last three are for each step.
const (
	survey  star.Method[string, site]     = "weights survey" // given --memory
	prepare star.Method[setup, string]    = "weights prepare"
	fill    star.Method[int64, star.None] = "weights fill"
	update  star.Method[int64, outcome]   = "weights update"
	verify  star.Method[int64, star.None] = "weights verify"
)

// A site is what a rank's host has.
type site struct {
	Memory int64
	GPUs   []cuda.Device // if the model is to be on one
}

// A setup is all that a process must know to be one of the ranks.
type setup struct {
	Config
	Rank, Device int
	Tensors      tensors
	Seeds        []string
	OneHost      bool
}

// An outcome is one rank's account of a step.
type outcome struct {
	Publishing     time.Duration
	PublisherBytes int64 // that this receiver has read from the trainer
	Bytes          int64
	Paths          []string
	Encrypted      bool
	Fallback       string
}

// A rank is a publisher or a subscriber, and its part of the model.
type rank struct {
	setup
	shards     []weights.Shard
	buffer     bench.Buffer
	publisher  *weights.Publisher
	subscriber *weights.Subscriber

	mu    sync.Mutex
	agent *ferry.Agent
}

func (r *rank) handlers() []star.Handler {
	return []star.Handler{survey.Handle(thisSite), prepare.Handle(r.prepare), fill.Handle(r.fill), update.Handle(r.update), verify.Handle(r.verify)}
}

func (r *rank) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.agent != nil {
		_ = r.agent.Close() // the run has its outcome
	}
}

func thisSite(_ context.Context, memory string) (s site, err error) {
	s.Memory, s.GPUs, err = bench.Capacity(memory)
	return s, err
}

// prepare returns the rank's ticket.
func (r *rank) prepare(_ context.Context, s setup) (string, error) {
	agent, err := bench.NewRankAgent(s.Rank, s.Transport, s.OneHost)
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	r.setup, r.agent = s, agent
	r.mu.Unlock()

	newBuffer := func(size int64) (bench.Buffer, error) { return bench.NewBuffer(agent, s.Memory, s.Device, int(size)) }
	var size int64
	r.shards, size = s.Tensors.shards(s.partOf(s.Rank))
	r.buffer, err = newBuffer(size)
	if err == nil {
		_, err = r.fill(context.Background(), 0) // which is never published, and touches every page
	}
	if err != nil {
		return "", err
	}

	const name = "bench"
	own := weights.Model{Buffers: []*ferry.Region{r.buffer.Region}, Shards: r.shards}
	discovery, mappable := weights.Discovery{Seeds: s.Seeds}, s.Memory == "mapped" || s.Memory == bench.GPUMemory
	if s.publishes(s.Rank) {
		r.publisher, err = weights.NewPublisher(agent, name, own, weights.PublisherConfig{Discovery: discovery, Rank: s.Rank, Ranks: int(s.TP), Mappable: mappable})
		return agent.Ticket(), err
	}
	subscription := weights.SubscriberConfig{Discovery: discovery, Mappable: mappable}
	if s.Spare {
		subscription.Spare = func(size int64) (*ferry.Region, error) {
			spare, err := newBuffer(size)
			return spare.Region, err
		}
	}
	r.subscriber, err = weights.NewSubscriber(agent, name, own, subscription)
	return agent.Ticket(), err
}

func (r *rank) fill(_ context.Context, step int64) (star.None, error) {
	return star.None{}, r.buffer.Edit(func(content []byte) error { return r.Tensors.eachRow(r.shards, content, step, fillRow) })
}

func (r *rank) verify(_ context.Context, step int64) (star.None, error) {
	return star.None{}, r.buffer.Edit(func(content []byte) error { return r.Tensors.eachRow(r.shards, content, step, checkRow) })
}

func (r *rank) update(ctx context.Context, step int64) (outcome, error) {
	if r.publisher != nil {
		return r.publish(ctx, step)
	}
	result, err := r.subscriber.UpdateTo(ctx, step)
	o, fallback := outcome{PublisherBytes: result.PublisherBytes, Bytes: result.Bytes}, result.Fallback
	for _, peer := range r.agent.Peers() {
		o.Paths, o.Encrypted = append(o.Paths, peer.Path()), o.Encrypted || peer.Encrypted()
		if fallback == nil {
			fallback = peer.Fallback()
		}
	}
	if fallback != nil {
		o.Fallback = fallback.Error()
	}
	return o, err
}

// publish returns once the trainer has its memory back.
func (r *rank) publish(ctx context.Context, step int64) (o outcome, err error) {
	began := time.Now()
	version, err := r.publisher.Publish(ctx, step)
	if err != nil {
		return o, err
	}
	o.Publishing = time.Since(began)
	report, err := version.Wait(ctx, r.Ranks()-int(r.TP))
	for _, failure := range report.Failed {
		err = errors.Join(err, fmt.Errorf("%s: %w", failure.Subscriber, failure.Err))
	}
	return o, errors.Join(err, version.Close())
}
