package weights

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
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
	}
}

// loanName is for a publisher's step, or a subscriber's count of its loans.
func loanName(id string, number int64) string { return fmt.Sprintf("%s/%d", sentinelOf(id), number) }

// A source is another member's loan.
type source struct {
	bytes   *ferry.Region
	history history
}

func (m *member) borrow(ctx context.Context, peer *ferry.Peer, name string, size int64) (*source, error) {
	s := new(source)
	err := readBlob(ctx, m.agent, peer, name+"/history", &s.history)
	if err == nil {
		s.bytes, err = peer.Open(ctx, name)
	}
	switch {
	case errors.Is(err, ferry.ErrNotFound):
		return nil, errs.New(errs.ErrRevoked, "peer %q has closed the version", peer.Name())
	case err != nil:
		return nil, err
	case !s.history.covers(size):
		return nil, errors.Join(fmt.Errorf("peer %q has a history that does not cover its %d bytes", peer.Name(), size), s.bytes.Close())
	}
	return s, nil
}
