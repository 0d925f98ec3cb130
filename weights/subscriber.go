package weights

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/digest"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// ErrTorn marks a failed update that has left the tensors with parts of different versions. They must not be used until an update
// has succeeded, which fetches only what is missing. The error matches its cause too.
var ErrTorn = errors.New("the model is torn")

var errInvalidated = errs.New(errs.ErrRevoked, "the tensors were invalidated during the update")

// SubscriberConfig holds the settings of a subscriber.
type SubscriberConfig struct {
	Discovery
	// Spare, if it is not nil, makes room for a second copy of the shards, as [ferry.Agent.Alloc] does. The subscriber closes it. A version
	// then lands there, and is copied into the tensors only when it is whole. So no peer or context can tear them.
	Spare func(size int64) (*ferry.Region, error)
	// Mappable is that of [ferry.ShareOptions], for what the subscriber relays.
	Mappable bool
}

// A Subscriber keeps one rank of a server up to date, and relays what it has to others.
//
// Its tensors change only during Update and UpdateTo. Nothing else may change them without a call of Invalidate, since peers read them
// and unchanged chunks are not fetched again. If that is forgotten, digests catch it in host memory, but in a GPU only a sample may.
//
// One call of Update, UpdateTo or Next runs at a time, and another is [ferry.ErrActive].
type Subscriber struct {
	*member
	// landing is where versions are fetched to: the spare if there is one, and otherwise the tensors.
	tensors, landing *replica
	spare            *ferry.Region

	// updating guards what follows, and is held for a whole call.
	updating sync.Mutex
	ranks    *planned // the latest run's
	// promised is what Next has fetched, for the update that follows it.
	promised stamp
	torn     bool
	result   Result // so far

	// checking is held to check the tensors, and to give up their version. It comes before mu.
	checking  sync.Mutex
	checkedAt time.Duration // when the latest check began
	sampled   ferry.List

	// These are under mu.
	status    status
	offer     offer // the tracker's, if there is one
	roster    []contact
	loans     int64 // so far
	watchers  map[*ferry.Peer]*watcher
	upstreams map[string]*upstream // by ID
	shown     []stamp              // on the card
}

// A Result describes an update.
type Result struct {
	Step int64
	// Bytes is how many were fetched, here or by Next, and PublisherBytes is how many of those came from the publisher.
	Bytes, PublisherBytes int64
	// Fallback is why a relay was passed over, or else a [ferry.Request.Fallback], or nil. It is not a failure.
	Fallback error
}

// NewSubscriber checks the model, which may have only some of the published tensors, and looks for the publisher of a name. It waits
// up to 2 seconds for a first answer, so that a running trainer counts it. It fails if every seed refuses the agent.
func NewSubscriber(agent *ferry.Agent, name string, model Model, cfg SubscriberConfig) (*Subscriber, error) {
	s, err := newSubscriber(agent, name, model, cfg)
	if err != nil {
		return nil, failed(err, "new subscriber", name)
	}
	return s, nil
}

func newSubscriber(agent *ferry.Agent, name string, model Model, cfg SubscriberConfig) (*Subscriber, error) {
	memory, err := newMemory(model)
	if err != nil {
		return nil, err
	} else if err := memory.layout.CheckWritable(); err != nil {
		return nil, err
	}
	s := &Subscriber{tensors: newReplica(memory), sampled: sampleOf(memory), watchers: map[*ferry.Peer]*watcher{}, upstreams: map[string]*upstream{}}
	s.member, err = newMember(agent, name, cfg.Discovery, cfg.Mappable)
	if err != nil {
		return nil, err
	}
	s.landing, s.self.Layout = s.tensors, memory.digest()
	if cfg.Spare != nil {
		err = s.addSpare(cfg.Spare)
	}
	if err == nil {
		err = s.start(s)
	}
	if err == nil {
		err = s.join()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Subscriber) addSpare(allocate func(int64) (*ferry.Region, error)) error {
	size := s.tensors.size()
	spare, err := allocate(size)
	if err != nil {
		return fmt.Errorf("the spare: %w", err)
	}
	s.spare = spare
	if spare == nil || spare.Size() < size {
		return errs.New(errs.ErrRange, "the spare has fewer than the %d bytes of the shards", size)
	}
	s.landing = newReplica(memory{[]*ferry.Region{spare}, s.tensors.layout.Packed(), s.tensors.cuts})
	return nil
}

// Update waits for a version that is newer than the one in the tensors, and puts it there. It skips to the latest. A restarted trainer's
// versions are newer than any before, whatever their steps.
//
// A tensor that is not published, or has another shape or dtype, is an error before any byte moves. If a relay fails, the update goes on from
// another or from the publisher. If the version can no longer be had from anyone once bytes have moved, it fails: see [ErrTorn].
func (s *Subscriber) Update(ctx context.Context) (Result, error) { return s.update(ctx, never) }

// UpdateTo is Update for a version of at least the given step. It returns at once if the tensors hold one, unless the trainer has
// restarted since. If the subscriber has lost the trainer, it first looks for one, for up to 2 seconds.
func (s *Subscriber) UpdateTo(ctx context.Context, step int64) (Result, error) {
	return s.update(ctx, max(step, 0))
}

func (s *Subscriber) update(ctx context.Context, least int64) (Result, error) {
	if !s.updating.TryLock() {
		return Result{}, failed(errs.ErrActive, "update", s.name)
	}
	defer s.updating.Unlock()
	if step, ok := s.holds(ctx, least); ok {
		return Result{Step: step}, nil
	}
	v, err := s.fetch(ctx, least, true)
	if err == nil && s.landing != s.tensors {
		err = s.commit()
	}
	switch {
	case err != nil && s.torn:
		return Result{}, failed(fmt.Errorf("%w: %w", ErrTorn, err), "update", s.name)
	case err != nil:
		return Result{}, failed(err, "update", s.name)
	}
	result := s.result
	result.Step, s.result, s.promised = v.Step, Result{}, none
	return result, nil
}

// holds reports whether the tensors will do for UpdateTo as they are.
func (s *Subscriber) holds(ctx context.Context, least int64) (step int64, ok bool) {
	if step, ok := s.Step(); !ok || least == never || step < least || s.hasNewTrainer(ctx) {
		return 0, false
	}
	s.checkTensors(s.ctx, false)
	step, ok = s.Step()
	return step, ok && s.ctx.Err() == nil
}

// hasNewTrainer reports whether a trainer is running that did not publish the tensors' version.
func (s *Subscriber) hasNewTrainer(ctx context.Context) bool {
	s.mu.Lock()
	attached, run := s.tracker != nil, s.tensors.whole.Run
	isNew := s.offer.Version.Run != run
	s.mu.Unlock()
	if attached {
		return isNew
	}
	ctx, cancel := context.WithTimeout(ctx, firstLook)
	defer cancel()
	scan := s.scan(ctx)
	defer scan.close()
	scan.round()
	for seen := range scan.sightings(firstLook) {
		var c catalog
		if seen.IsTracker && (readBlob(ctx, s.agent, seen.peer, catalogOf(s.name), &c) != nil || c.Run != run) {
			return true
		}
	}
	return false
}

// Next waits for a version that is newer than the one in the tensors, without touching them, and returns its step. With a spare it also
// fetches the version, so that the next Update is only a local copy. A server calls it while it serves, and pauses only for Update.
func (s *Subscriber) Next(ctx context.Context) (step int64, err error) {
	if !s.updating.TryLock() {
		return 0, failed(errs.ErrActive, "next version of", s.name)
	}
	defer s.updating.Unlock()
	s.promised = none
	s.promised, err = s.fetch(ctx, never, s.landing != s.tensors)
	if err != nil {
		return 0, failed(err, "next version of", s.name)
	}
	return s.promised.Step, nil
}

// commit copies the whole spare into the tensors. Only a local failure can stop it half-way.
func (s *Subscriber) commit() error {
	s.checking.Lock()
	s.mu.Lock()
	v, err := s.landing.whole, context.Cause(s.ctx)
	if err == nil {
		s.tensors.stale = false
		err = s.startRelay(s.tensors, v, s.landing.relay.history)
	}
	s.mu.Unlock()
	s.checking.Unlock()
	if err != nil {
		return err
	}
	s.torn = true
	err = s.copySpare()
	if err == nil {
		err = s.finish(s.tensors, v)
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tensors.stopRelay()
		s.status.Tried, s.status.Refusal = v, faultOf(err)
		s.announce()
	}
	return err
}

func (s *Subscriber) copySpare() error {
	ctx, r := context.Background(), s.tensors
	if err := s.agent.Copy(ctx, r.bytes, s.landing.bytes, ferry.CopyOptions{}); err != nil {
		return err
	}
	r.key = s.landing.key
	copy(r.digests, s.landing.digests)
	// A spare in a GPU has none of its own.
	return r.hasher(s.agent).each(ctx, r.chunksWhere(func(sum digest.Sum) bool { return !sum.IsLocal() }), func(chunk int, sum digest.Sum) error {
		*r.digests.of(chunk) = cmp.Or(sum, *r.digests.of(chunk))
		return nil
	})
}

// finish records that a replica has all of a version.
func (s *Subscriber) finish(r *replica, v stamp) (err error) {
	s.checking.Lock()
	defer s.checking.Unlock()
	var sample sample
	if r == s.tensors && !r.stale { // which is set only under both locks
		sample, err = s.takeSample()
		if err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	} else if r.stale {
		return errInvalidated
	}
	r.whole, r.sample, r.relay.landed = v, sample, r.size()
	s.torn = s.torn && r != s.tensors
	s.announce()
	return nil
}

// Step returns that of the version in the tensors. There is none before the first update, or when they are torn or invalidated.
func (s *Subscriber) Step() (step int64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tensors.whole.Step, s.tensors.whole != none
}

// Invalidate must be called before anything else changes or unmaps the tensors, as an engine does to sleep. Once it returns, no peer reads
// them. The next update writes all of them, with the same version if there is no newer one. One that is writing them now fails.
func (s *Subscriber) Invalidate() {
	s.checking.Lock()
	defer s.checking.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.invalidate()
}

func (s *Subscriber) invalidate() {
	s.tensors.stopRelay()
	s.tensors.whole, s.tensors.stale = none, true
	s.announce()
}

// Close ends any update, and stops relaying. Once it returns, nothing touches the tensors.
func (s *Subscriber) Close() error {
	s.close(func() {
		s.tensors.stopRelay()
		s.landing.stopRelay()
		for peer, w := range s.watchers {
			if !w.done {
				s.out.bye(peer)
			}
		}
	})
	s.updating.Lock()
	defer s.updating.Unlock()
	if s.spare != nil {
		return s.spare.Close()
	}
	return nil
}

// announce tells everyone whom a change of state concerns.
func (s *Subscriber) announce() {
	s.wake()
	s.tellWatchers()
	if s.ctx.Err() != nil {
		return
	}
	s.status.Has, s.status.Applied = s.landing.whole, s.tensors.whole
	if !slices.Equal(s.shown, s.wholes()) {
		_ = s.showCard() // without it, the subscriber only cannot serve when the trainer is gone
	}
	if s.tracker != nil {
		s.greet(s.tracker.peer)
	}
}

func (s *Subscriber) wholes() []stamp {
	return slices.DeleteFunc(slices.Compact([]stamp{s.landing.whole, s.tensors.whole}), func(v stamp) bool { return v == none })
}

func (s *Subscriber) greet(tracker *ferry.Peer) {
	s.out.post(tracker, func(m *message) { m.Status = new(s.status) })
}

func (s *Subscriber) describe(c *card) {
	s.shown = s.wholes()
	c.Whole, c.Manifest = s.shown, s.tensors.layout.Manifest()
	c.Roster = slices.Concat(s.roster, s.sighted) // no tracker knows those that came after it had gone
}

func (s *Subscriber) receive(from *ferry.Peer, m *message) {
	if m.Offer != nil {
		s.offer = *m.Offer
	}
	if m.Roster != nil {
		s.roster = m.Roster
		_ = s.showCard() // as in announce
	}
	if m.Watch != nil {
		s.addWatcher(from, *m.Watch)
	}
	if u := s.upstreams[m.From.ID]; u != nil {
		u.receive(m)
	}
}

func (s *Subscriber) detached(error) { s.offer = offer{} }
