package copybench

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

// A flowPart is one flow's part of a request.
type flowPart struct {
	pool   pool
	local  choice
	remote ferry.List
}

// assemble makes one request of the flows' parts. A copy has at most one peer,
// so it is a multiRequest if they lead to several.
func (in *initiator) assemble(parts []flowPart) (_ prepared, err error) {
	b := new(multiRequest)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()
	var lists [2]ferry.List
	for i, l := range parts {
		region, local := l.pool.Region, l.local
		if in.config.Reregister {
			region, local, err = l.pool.registerAgain(in.agent, local)
			if err != nil {
				return nil, err
			}
			b.regions = append(b.regions, region)
		}
		lists[in.end] = extend(lists[in.end], local.of(region))
		lists[in.end.other()] = extend(lists[in.end.other()], l.remote)
		if i+1 < len(parts) && in.config.targetOf(parts[i+1].pool.flow).rank == in.config.targetOf(l.pool.flow).rank {
			continue
		}
		part, err := in.prepare(lists[destination], lists[source])
		if err != nil {
			return nil, err
		}
		b.requests, lists = append(b.requests, part), [2]ferry.List{}
	}
	if len(b.requests) == 1 && b.regions == nil {
		return b.requests[0], nil
	}
	return b, nil
}

func extend(list, more ferry.List) ferry.List {
	if list.Len() == 0 {
		return more
	}
	return ferry.Concat(list, more)
}

// A multiRequest is requests that start as one, with the regions that were
// registered for them alone.
type multiRequest struct {
	requests []prepared
	regions  []*ferry.Region
	began    time.Time
	// lags are how long after it began each part was started.
	lags []time.Duration
}

func (b *multiRequest) Start(ctx context.Context, options ferry.CopyOptions) error {
	b.began, b.lags = time.Now(), b.lags[:0]
	for _, part := range b.requests {
		b.lags = append(b.lags, time.Since(b.began))
		if err := part.Start(ctx, options); err != nil {
			return err
		}
	}
	return nil
}

func (b *multiRequest) Wait() (err error) {
	for _, part := range b.requests {
		err = cmp.Or(err, part.Wait())
	}
	return err
}

func (b *multiRequest) Stats() (all ferry.Stats) {
	for i, lag := range b.lags {
		stats := b.requests[i].Stats()
		all = ferry.Stats{Path: joinPaths(all.Path, stats.Path), Bytes: all.Bytes + stats.Bytes, Duration: max(all.Duration, lag+stats.Duration)}
	}
	return all
}

func (b *multiRequest) Fallback() (reason error) {
	for _, part := range b.requests {
		reason = cmp.Or(reason, part.Fallback())
	}
	return reason
}

func (b *multiRequest) Close() (err error) {
	for _, part := range b.requests {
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
