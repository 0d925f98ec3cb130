package kvbench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/group/star"
)

// A partner is the other rank of a pair.
type partner struct {
	pairing
	peer        *ferry.Peer
	mappable    bool
	own, theirs *cache // theirs is nil on a target, and with a share for each request

	mu       sync.Mutex
	inFlight int
	since    time.Time // when inFlight was last zero
}

// An order is for the pages of one prompt.
type order struct {
	ID    int64
	Pages []span
}

func (o order) shareName(p pairing) string { return fmt.Sprint("request ", o.ID, " of ", p.Ranks) }

// An outcome is one pair's part in an order.
type outcome struct {
	Bytes     int64
	Preparing time.Duration
	Busy      time.Duration // since the pair was last idle, if this has left it idle
	Path      string
	Encrypted bool
	Fallback  string
}

// share is for a target. Each partner gets just the pieces that it is to move.
func (r *rank) share(_ context.Context, o order) (star.None, error) {
	for _, p := range r.partners {
		made, err := r.agent.Share(p.own.pick(o.Pages), r.shareOptions(o.shareName(p.pairing), p.mappable))
		if err != nil {
			return star.None{}, err
		}
		r.mu.Lock()
		r.shares[o.ID] = append(r.shares[o.ID], made)
		r.mu.Unlock()
	}
	return star.None{}, nil
}

func (r *rank) unshare(_ context.Context, o order) (_ star.None, err error) {
	r.mu.Lock()
	shares := r.shares[o.ID]
	delete(r.shares, o.ID)
	r.mu.Unlock()
	for _, made := range shares {
		err = errors.Join(err, made.Close())
	}
	return star.None{}, err
}

// move is for an initiator, which copies with all of its partners at once.
func (r *rank) move(ctx context.Context, o order) ([]outcome, error) {
	outcomes := make([]outcome, len(r.partners))
	err := parallel.Each(ctx, len(outcomes), parallel.Range(len(outcomes)), func(ctx context.Context, i int) (err error) {
		p := r.partners[i]
		p.begin()
		outcomes[i], err = r.moveWith(ctx, p, o)
		outcomes[i].Busy = p.end()
		return err
	})
	return outcomes, err
}

func (r *rank) moveWith(ctx context.Context, p *partner, o order) (outcome, error) {
	begun := time.Now()
	var lists [2]ferry.List
	if r.PerRequest {
		remote, err := p.peer.Open(ctx, o.shareName(p.pairing))
		if err != nil {
			return outcome{}, err
		}
		defer remote.Close() //nolint:errcheck // the target ends the share
		lists[r.Role.other()] = remote.All()
	} else {
		lists[r.Role.other()] = p.theirs.pick(o.Pages)
	}
	lists[r.Role] = p.own.pick(o.Pages)
	request, err := r.agent.Prepare(lists[decode], lists[prefill])
	if err != nil {
		return outcome{}, err
	}
	defer request.Close()
	result := outcome{Preparing: time.Since(begun), Encrypted: p.peer.Encrypted()}
	err = request.Start(ctx, ferry.CopyOptions{})
	if err == nil {
		err = request.Wait()
	}
	stats := request.Stats()
	result.Bytes, result.Path = stats.Bytes, stats.Path
	if fallback := cmp.Or(request.Fallback(), p.peer.Fallback()); fallback != nil {
		result.Fallback = fallback.Error()
	}
	return result, err
}

func (p *partner) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight++
	if p.inFlight == 1 {
		p.since = time.Now()
	}
}

func (p *partner) end() (busy time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight--
	if p.inFlight > 0 {
		return 0
	}
	return time.Since(p.since)
}
