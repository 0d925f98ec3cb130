package weights

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Version is one rank's loan of its tensors, for one step.
type Version struct {
	publisher *Publisher
	step      int64

	loan    *loan // nil once it is closed
	outcome outcome
}

// A Report says what has come of a version. It names each subscriber by its agent.
type Report struct {
	// Updated have the version in their tensors, and Pending have yet to.
	Updated, Pending []string
	// Failed are the others. That includes any that has been lost since the previous version.
	Failed []Failure
	// PublisherBytes is how many bytes of tensors the subscribers have read from all the ranks, by their own count.
	PublisherBytes int64
}

// A Failure is a subscriber that did not get a version.
type Failure struct {
	Subscriber string
	// Err is [ferry.ErrPeerLost] if it died or froze, [ferry.ErrClosed] if it left, and otherwise the error of its update.
	Err error
}

// Step returns the step that was published.
func (v *Version) Step() int64 { return v.step }

// Wait returns once no subscriber is pending, and at least the given number have been updated or have failed. It works on any rank.
//
// A subscriber's failure is in the report, and is not an error. The error is [ferry.ErrPeerLost] or [ferry.ErrRevoked] if a rank was lost or
// closed the version too soon. With an error, the report is the latest that this rank has.
func (v *Version) Wait(ctx context.Context, subscribers int) (Report, error) {
	p := v.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	o := &v.outcome
	err := p.await(ctx, func() bool { return o.Tally.settles(subscribers) || o.Ended != nil || v.loan == nil })
	switch {
	case o.Tally.settles(subscribers):
		return o.Tally.report(), nil
	case o.Ended != nil && o.Settled.settles(subscribers): // another rank's Wait has returned, and then a subscriber has joined
		return o.Settled.report(), nil
	case v.loan == nil:
		err = errs.New(errs.ErrClosed, "the version has been closed")
	case err == nil:
		err = *o.Ended
	default:
		err = because(err, v.awaited(subscribers))
	}
	return o.Tally.report(), failed(err, fmt.Sprintf("wait for step %d of", v.step), p.name)
}

func (v *Version) awaited(subscribers int) error {
	const most = 16
	switch o, p := v.outcome, v.publisher; {
	case p.rank0 == nil && p.tracker == nil:
		return because(errors.New("rank 0 has not been found"), p.lookErr)
	case o.Tally == nil:
		return fmt.Errorf("not every rank has published it: %d are missing, such as %d", len(o.Missing), o.Missing[:min(most, len(o.Missing))])
	case len(o.Tally.Pending) > most:
		return fmt.Errorf("%q and %d more are pending", o.Tally.Pending[:most], len(o.Tally.Pending)-most)
	case len(o.Tally.Pending) > 0:
		return fmt.Errorf("%q are pending", o.Tally.Pending)
	default:
		return fmt.Errorf("%d of %d subscribers have joined", o.Tally.finished(), subscribers)
	}
}

// Close takes the tensors back, and needs no help from any peer. Subscribers that are still reading them go on from one that has the whole
// version, or else fail. None of them ends up with bytes from after this call.
func (v *Version) Close() error {
	v.publisher.mu.Lock()
	defer v.publisher.mu.Unlock()
	v.end()
	return nil
}

func (v *Version) end() {
	if p := v.publisher; v.loan != nil {
		v.loan.close()
		v.loan, p.lending.Open = nil, false
		p.report()
		p.wake()
	}
}

func (t *tally) finished() int { return len(t.Updated) + len(t.Failed) }

func (t *tally) settles(subscribers int) bool {
	return t != nil && len(t.Pending) == 0 && t.finished() >= subscribers
}

func (t *tally) report() Report {
	if t == nil {
		return Report{}
	}
	r := Report{Updated: slices.Clone(t.Updated), Pending: slices.Clone(t.Pending), PublisherBytes: t.PublisherBytes}
	for _, f := range t.Failed {
		r.Failed = append(r.Failed, Failure{f.Subscriber, f.Cause})
	}
	return r
}
