package weights

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
)

// never is before every step.
const never = -1

// A history says at which step each byte last changed. Each entry covers the bytes from the end of the one before.
type history []change

type change struct{ End, Step int64 }

// historyOf takes a step for each chunk.
func historyOf(m memory, steps []int64) (h history) {
	for i, step := range steps {
		if i+1 == len(steps) || steps[i+1] != step {
			h = append(h, change{m.cuts[i+1], step})
		}
	}
	return h
}

// between returns the earliest and the latest step among some bytes, of which there must be at least one.
func (h history) between(off, end int64) (earliest, latest int64) {
	i := sort.Search(len(h), func(i int) bool { return h[i].End > off })
	earliest, latest = h[i].Step, h[i].Step
	for ; h[i].End < end; i++ {
		earliest, latest = min(earliest, h[i+1].Step), max(latest, h[i+1].Step)
	}
	return earliest, latest
}

func (h history) covers(size int64) bool {
	var end int64
	for _, c := range h {
		if c.End <= end || c.Step < 0 {
			return false
		}
		end = c.End
	}
	return end == size
}

// A loan lets peers read one version: a memory's packed bytes, and their history.
type loan struct {
	share   *ferry.Share
	history blob
	digests blob // only a relay's
}

func (m *member) lend(name string, bytes ferry.List, h history) (*loan, error) {
	share, err := m.agent.Share(bytes, ferry.ShareOptions{Name: name, Access: ferry.Read, Mappable: m.mappable})
	if err != nil {
		return nil, err
	}
	l := &loan{share: share}
	if err := l.history.set(m.agent, name+"/history", h); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// close takes the memory back, with no help from any peer.
func (l *loan) close() {
	if l != nil {
		_ = l.share.Close() // it cannot fail
		l.history.close()
		l.digests.close()
	}
}

// loanName is for a publisher's step, or a subscriber's count of its loans.
func loanName(id string, number int64) string { return fmt.Sprintf("%s/%d", sentinelOf(id), number) }

// A source is another member's loan.
type source struct {
	bytes   *ferry.Region
	history history
	digests *ferry.Region // or nil
}

// borrow opens the parts of a loan at once, since each relay of a chain adds the time that this takes.
func (m *member) borrow(ctx context.Context, peer *ferry.Peer, name string, size int64, withDigests bool) (*source, error) {
	s := new(source)
	err := together(ctx, func(ctx context.Context) error {
		return readBlob(ctx, m.agent, peer, name+"/history", &s.history)
	}, func(ctx context.Context) (err error) {
		s.bytes, err = peer.Open(ctx, name)
		if err == nil && withDigests {
			s.digests, err = peer.Open(ctx, name+"/digests")
		}
		return err
	})
	switch {
	case errors.Is(err, ferry.ErrNotFound):
		err = errs.New(errs.ErrRevoked, "peer %q has closed the version", peer.Name())
	case err == nil && !s.history.covers(size):
		err = fmt.Errorf("peer %q has a history that does not cover its %d bytes", peer.Name(), size)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *source) close() {
	for _, region := range []*ferry.Region{s.bytes, s.digests} {
		if region != nil {
			_ = region.Close() // it is only a handle
		}
	}
}

// together runs some tasks at once, until one fails.
func together(ctx context.Context, tasks ...func(context.Context) error) error {
	return parallel.Each(ctx, len(tasks), slices.Values(tasks), func(ctx context.Context, task func(context.Context) error) error { return task(ctx) })
}
