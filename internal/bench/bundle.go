package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry"
)

type prepared interface {
	request
	Fallback() error
	Close() error
}

// A leg is one flow's share of a request.
type leg struct {
	pool pool
	near choice
	far  ferry.List
}

// assemble makes one request of the legs. A copy has at most one peer, so it is a bundle if they lead to several.
func (in *initiator) assemble(legs []leg) (_ prepared, err error) {
	b := new(bundle)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()
	var lists [2]ferry.List
	for i, l := range legs {
		region, near := l.pool.Region, l.near
		if in.config.Reregister {
			region, near, err = l.pool.registerAgain(in.agent, near)
			if err != nil {
				return nil, err
			}
			b.regions = append(b.regions, region)
		}
		lists[in.end] = extend(lists[in.end], near.of(region))
		lists[in.end.other()] = extend(lists[in.end.other()], l.far)
		if i+1 < len(legs) && in.config.targetOf(legs[i+1].pool.flow).rank == in.config.targetOf(l.pool.flow).rank {
			continue
		}
		part, err := in.prepare(lists[destination], lists[source])
		if err != nil {
			return nil, err
		}
		b.parts, lists = append(b.parts, part), [2]ferry.List{}
	}
	if len(b.parts) == 1 && b.regions == nil {
		return b.parts[0], nil
	}
	return b, nil
}

func extend(list, more ferry.List) ferry.List {
	if list.Len() == 0 {
		return more
	}
	return ferry.Concat(list, more)
}

// A bundle is requests that run as one, with the regions that were registered for them alone.
type bundle struct {
	parts   []prepared
	regions []*ferry.Region
	began   time.Time
	// lags are how long after it began each part was started.
	lags []time.Duration
}

func (b *bundle) Start(ctx context.Context, options ferry.CopyOptions) error {
	b.began, b.lags = time.Now(), b.lags[:0]
	for _, part := range b.parts {
		b.lags = append(b.lags, time.Since(b.began))
		if err := part.Start(ctx, options); err != nil {
			return err
		}
	}
	return nil
}

func (b *bundle) Wait() (err error) {
	for _, part := range b.parts {
		err = cmp.Or(err, part.Wait())
	}
	return err
}

func (b *bundle) Stats() (all ferry.Stats) {
	for i, lag := range b.lags {
		stats := b.parts[i].Stats()
		all = ferry.Stats{Path: joinPaths(all.Path, stats.Path), Bytes: all.Bytes + stats.Bytes, Duration: max(all.Duration, lag+stats.Duration)}
	}
	return all
}

func (b *bundle) Fallback() (reason error) {
	for _, part := range b.parts {
		reason = cmp.Or(reason, part.Fallback())
	}
	return reason
}

func (b *bundle) Close() (err error) {
	for _, part := range b.parts {
		err = errors.Join(err, part.Close())
	}
	for _, region := range b.regions {
		err = errors.Join(err, region.Close())
	}
	return err
}

// joinPaths names each path once, as in "shm+tcp".
func joinPaths(a, b string) string {
	if a == b || a == "" || b == "" {
		return cmp.Or(a, b)
	}
	paths := strings.Split(a+"+"+b, "+")
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), "+")
}
