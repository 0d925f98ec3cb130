package weights

import (
	"cmp"
	"context"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const maxRanks = 1 << 16

// PublisherConfig holds the settings of one rank of a publisher.
type PublisherConfig struct {
	// Discovery leads the other ranks to rank 0, which tracks the subscribers. Rank 0 needs none if the others look for it.
	Discovery
	// Rank counts from 0, and Ranks is how many publish the model together. The default is 1. Their shards may overlap, as replicas' do.
	// Subscribers connect to each rank by its ticket.
	Rank, Ranks int
	// Frozen names tensors that the caller promises never to change. They are sent once, and are not hashed.
	Frozen []string
	// HashStores finds unchanged chunks in GPUs, files and objects too, by reading them all into host memory at each Publish. By default
	// only host memory is hashed, and the rest is sent every time unless it is frozen.
	HashStores bool
	// Mappable is that of [ferry.ShareOptions], for the tensors.
	Mappable bool
}

// A Publisher is one rank of a trainer.
type Publisher struct {
	*member
	bytes   ferry.List
	rank0   *tracker // nil on other ranks
	finding sync.Mutex
	changes *changes // under finding

	lending lending
	version *Version // the latest
}

// NewPublisher checks the model, and lets subscribers find it under a name of 1 to 200 bytes. It does not wait for the other ranks. It
// fails if every seed refuses the agent.
func NewPublisher(agent *ferry.Agent, name string, model Model, cfg PublisherConfig) (*Publisher, error) {
	p, err := newPublisher(agent, name, model, cfg)
	if err != nil {
		return nil, failed(err, "new publisher", name)
	}
	return p, nil
}

func newPublisher(agent *ferry.Agent, name string, model Model, cfg PublisherConfig) (*Publisher, error) {
	ranks := cmp.Or(cfg.Ranks, 1)
	if cfg.Rank < 0 || cfg.Rank >= ranks || ranks > maxRanks {
		return nil, errs.New(errs.ErrRange, "there is no rank %d of %d, and there may be %d ranks", cfg.Rank, ranks, maxRanks)
	} else if cfg.Rank > 0 && agent.Addr() == "" {
		return nil, errs.New(errs.ErrRange, "the agent does not listen, so subscribers could not reach rank %d", cfg.Rank)
	}
	memory, err := newMemory(model)
	if err != nil {
		return nil, err
	}
	p := &Publisher{bytes: memory.all(), lending: lending{Rank: cfg.Rank, Ranks: ranks, Manifest: memory.layout.Manifest(), Step: never}}
	p.changes, err = newChanges(agent, memory, cfg)
	if err != nil {
		return nil, err
	}
	p.member, err = newMember(agent, name, cfg.Discovery, cfg.Mappable)
	if err != nil {
		return nil, err
	}
	if cfg.Rank == 0 {
		p.rank0 = newTracker(p)
	}
	err = p.start(p)
	switch {
	case err != nil:
	case cfg.Rank == 0:
		p.mu.Lock()
		p.report()
		p.mu.Unlock()
		if len(cfg.Seeds) > 0 || cfg.Find != nil {
			p.tasks.Go(p.rank0.invite)
		}
	default:
		err = p.join()
	}
	if err != nil {
		_ = p.Close() // it cannot fail
		return nil, err
	}
	return p, nil
}

// Publish lends the tensors to subscribers, as the version of a step. Every rank calls it with the same step, which is not negative and
// grows from call to call. It hashes the tensors, but waits for no peer.
//
// Nothing may change the tensors from this call until [Version.Close], so a GPU must have finished with them. While the
// previous version is open, the error is [ferry.ErrActive].
func (p *Publisher) Publish(ctx context.Context, step int64) (*Version, error) {
	v, err := p.publish(ctx, step)
	if err != nil {
		return nil, failed(err, "publish", p.name)
	}
	return v, nil
}

func (p *Publisher) publish(ctx context.Context, step int64) (*Version, error) {
	if !p.finding.TryLock() {
		return nil, errs.New(errs.ErrActive, "another version is being published")
	}
	defer p.finding.Unlock()
	p.mu.Lock()
	last := p.lending
	p.mu.Unlock()
	switch {
	case p.ctx.Err() != nil:
		return nil, context.Cause(p.ctx)
	case last.Open:
		return nil, errs.New(errs.ErrActive, "the version of step %d is still open", last.Step)
	case step <= last.Step:
		return nil, errs.New(errs.ErrRange, "the step is %d, and must be at least %d", step, last.Step+1)
	}
	ctx, stop := p.until(ctx, func() bool { return false })
	defer stop()
	history, err := p.changes.find(ctx, step)

	p.mu.Lock()
	defer p.mu.Unlock()
	if err := cmp.Or(context.Cause(p.ctx), err); err != nil {
		return nil, err
	}
	loan, err := p.lend(loanName(p.self.ID, step), p.bytes, history)
	if err != nil {
		return nil, err
	}
	p.version = &Version{publisher: p, step: step, loan: loan}
	p.lending.Step, p.lending.Open = step, true
	p.report()
	return p.version, nil
}

// Close closes the open version, if any, and withdraws the publisher. Subscribers keep what they have, and go on serving it.
func (p *Publisher) Close() error {
	p.close(func() {
		if p.version != nil {
			p.version.end()
		}
		if p.rank0 != nil {
			p.rank0.close()
		}
	})
	p.finding.Lock() // a Publish that was hashing has let go of the tensors
	defer p.finding.Unlock()
	return nil
}

// report tells the tracker of a change.
func (p *Publisher) report() {
	if p.rank0 != nil {
		p.rank0.setRank(session{contact: p.self}, p.lending)
	} else if p.tracker != nil {
		p.greet(p.tracker.peer)
	}
}

func (p *Publisher) greet(tracker *ferry.Peer) {
	p.out.post(tracker, func(m *message) { m.Lending = new(p.lending) })
}

func (p *Publisher) describe(c *card) { c.IsTracker = p.rank0 != nil }

func (p *Publisher) receive(from *ferry.Peer, m *message) {
	if p.rank0 != nil {
		p.rank0.receive(newSession(from, m.From), m)
	} else if m.Outcome != nil {
		p.learn(*m.Outcome)
	}
}

func (p *Publisher) learn(o outcome) {
	if p.version != nil && p.version.step == o.Step {
		p.version.outcome = o
		p.wake()
	}
}

func (p *Publisher) detached(cause error) {
	if p.version != nil && p.version.outcome.Ended == nil {
		p.version.outcome.Ended = faultOf(cause)
	}
}
