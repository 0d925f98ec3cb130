package collective

import (
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// laneWidth is the most transfers that each of a team's two lanes has outstanding.
const laneWidth = 32

// post is the mail and its first error, after which nothing is started or waited for.
type post struct {
	mail Mail
	err  error
}

// touch works on the caller's memory. A fault there counts as an error of the mail, since this rank cannot go on.
func (p *post) touch(work func()) {
	if p.err == nil {
		p.err = memcopy.Catch(work)
	}
}

// move is copy, but free if the bytes are already in place. It returns the first error.
func (p *post) move(dst, src []byte) error {
	if !startTogether(dst, src) {
		p.touch(func() { copy(dst, src) })
	}
	return p.err
}

// untangle returns a source, as long as dst, that is either dst itself or clear of it.
func (p *post) untangle(dst, src []byte) ([]byte, error) {
	if !overlap(dst, src) {
		return src, nil
	}
	return dst, p.move(dst, src)
}

// A lane is a set of transfers that are waited for together, with scratch space of their own. Empty
// messages are left out, as both sides know them to be empty.
//
// No algorithm relies on buffering. Each is a series of steps on whose order all ranks agree, and a rank
// starts all of its transfers of one step before it waits for any of them.
type lane struct {
	*post
	scratch []byte
	count   int
	started [laneWidth]started
}

type started struct {
	transfer    Transfer
	peer, least int // least is the size below which a message is wrong
}

func (l *lane) send(to int, b []byte) {
	if len(b) > 0 && l.reserve(1) {
		l.add(l.mail.Send(to, b), to, 0)
	}
}

func (l *lane) receive(from int, b []byte) {
	if len(b) > 0 && l.reserve(1) {
		l.add(l.mail.Receive(from, b), from, len(b))
	}
}

func (l *lane) combine(from int, dst, with []byte, typ reduce.Type, op reduce.Op) {
	if len(dst) > 0 && l.reserve(1) {
		l.add(l.mail.Combine(from, dst, with, typ, op), from, 0)
	}
}

// exchange starts a send and a receive with no wait between them.
func (l *lane) exchange(to int, out []byte, from int, in []byte) {
	l.reserve(2)
	l.send(to, out)
	l.receive(from, in)
}

// hear receives a message of unknown size, and waits for it and for the rest of the lane.
func (l *lane) hear(from int, b []byte, least int) []byte {
	if l.reserve(1) {
		l.add(l.mail.Receive(from, b), from, least)
	}
	return b[:l.drain()]
}

func (l *lane) wait() error {
	l.drain()
	return l.err
}

// reserve makes room for more transfers, and reports whether they may be started.
func (l *lane) reserve(transfers int) bool {
	if l.count+transfers > laneWidth {
		l.drain()
	}
	return l.err == nil
}

func (l *lane) add(transfer Transfer, peer, least int) {
	l.started[l.count] = started{transfer, peer, least}
	l.count++
}

// drain waits for every transfer, and returns the size of the last.
func (l *lane) drain() (size int) {
	for _, s := range l.started[:l.count] {
		if l.err != nil {
			break
		}
		size, l.err = l.mail.Wait(s.transfer)
		if l.err == nil && size < s.least {
			l.err = wrongSize(s.peer, size, s.least)
		}
	}
	l.count = 0
	if l.err != nil {
		return 0
	}
	return size
}

func wrongSize(peer, size, due int) error {
	return errs.New(errs.ErrProtocol, "rank %d sent %d bytes where %d were due", peer, size, due)
}
