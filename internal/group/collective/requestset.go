package collective

import (
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// maxOutstanding is the most requests in each of a team's two sets.
const maxOutstanding = 32

// A sticky is the point-to-point layer and its first error, after which nothing
// is started or waited for.
type sticky struct {
	p2p PointToPoint
	err error
}

// access touches the caller's memory. A fault there is a sticky error, since
// this rank cannot go on.
func (s *sticky) access(work func()) {
	if s.err == nil {
		s.err = memcopy.Catch(work)
	}
}

// move is copy, but free if the bytes are already in place. It returns the first error.
func (s *sticky) move(dst, src []byte) error {
	if s.err == nil && !startTogether(dst, src) {
		s.err = memcopy.One(dst, src)
	}
	return s.err
}

// unalias returns a source, as long as dst, that is either dst itself or does
// not overlap it.
func (s *sticky) unalias(dst, src []byte) ([]byte, error) {
	if !overlap(dst, src) {
		return src, nil
	}
	return dst, s.move(dst, src)
}

// A requestSet is sends and receives that are waited for together, with their
// own scratch space. Empty messages are left out, as both sides know them to be
// empty.
//
// No algorithm relies on buffering. Each is a series of steps on whose order
// all ranks agree, and a rank starts all the requests of one step before it
// waits for any.
type requestSet struct {
	*sticky
	scratch []byte
	count   int
	started [maxOutstanding]started
}

type started struct {
	request     Request
	peer, least int // least is the size below which a message is wrong
}

func (rs *requestSet) send(to int, b []byte) {
	if len(b) > 0 && rs.reserve(1) {
		rs.add(rs.p2p.Send(to, b), to, 0)
	}
}

func (rs *requestSet) receive(from int, b []byte) {
	if len(b) > 0 && rs.reserve(1) {
		rs.add(rs.p2p.Receive(from, b), from, len(b))
	}
}

func (rs *requestSet) combine(from int, dst, with []byte, typ reduce.Type, op reduce.Op) {
	if len(dst) > 0 && rs.reserve(1) {
		rs.add(rs.p2p.Combine(from, dst, with, typ, op), from, 0)
	}
}

// exchange starts a send and a receive with no wait between them.
func (rs *requestSet) exchange(to int, out []byte, from int, in []byte) {
	rs.reserve(2)
	rs.send(to, out)
	rs.receive(from, in)
}

// receiveAndWait receives a message of unknown size, and waits for the whole
// set.
func (rs *requestSet) receiveAndWait(from int, b []byte, least int) []byte {
	if rs.reserve(1) {
		rs.add(rs.p2p.Receive(from, b), from, least)
	}
	return b[:rs.drain()]
}

// sendReceive is send and receiveAndWait, for a set that is empty.
func (rs *requestSet) sendReceive(peer int, out, in []byte, least int) []byte {
	if rs.err != nil {
		return nil
	}
	size, err := rs.p2p.SendReceive(peer, out, in)
	if err == nil && size < least {
		err = wrongSize(peer, size, least)
	}
	if err != nil {
		rs.err = err
		return nil
	}
	return in[:size]
}

func (rs *requestSet) wait() error {
	rs.drain()
	return rs.err
}

// reserve makes room for more requests, and reports whether they may be
// started.
func (rs *requestSet) reserve(requests int) bool {
	if rs.count+requests > maxOutstanding {
		rs.drain()
	}
	return rs.err == nil
}

func (rs *requestSet) add(request Request, peer, least int) {
	rs.started[rs.count] = started{request, peer, least}
	rs.count++
}

// drain waits for every request, and returns the size of the last.
func (rs *requestSet) drain() (size int) {
	for _, s := range rs.started[:rs.count] {
		if rs.err != nil {
			break
		}
		size, rs.err = rs.p2p.Wait(s.request)
		if rs.err == nil && size < s.least {
			rs.err = wrongSize(s.peer, size, s.least)
		}
	}
	rs.count = 0
	if rs.err != nil {
		return 0
	}
	return size
}

func wrongSize(peer, size, due int) error {
	return errs.New(errs.ErrProtocol, "rank %d sent %d bytes where %d were due", peer, size, due)
}

// pipeline takes every segment through its stages, each of which starts when
// the one before is complete. Two segments alternate, so that one streams
// during the other's round trips.
func (t *Team) pipeline(segments, stages int, start func(rs *requestSet, segment, stage int)) error {
	for first := 0; first < segments; first += len(t.sets) {
		for stage := range stages {
			for i := range min(len(t.sets), segments-first) {
				if err := t.sets[i].wait(); err != nil {
					return err
				}
				start(&t.sets[i], first+i, stage)
			}
		}
	}
	t.sets[0].drain()
	return t.sets[1].wait()
}

// relay is a pipeline that handles a segment's arrival in the same step as it
// asks for the next.
func (t *Team) relay(segments int, start, finish func(rs *requestSet, segment int)) error {
	return t.pipeline(segments+len(t.sets), 1, func(rs *requestSet, segment, _ int) {
		if segment >= len(t.sets) {
			finish(rs, segment-len(t.sets))
		}
		if segment < segments {
			start(rs, segment)
		}
	})
}
