package engine

import (
	"io"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/splice"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A splicedFile counts how its chunks are read.
type splicedFile struct {
	*os.File
	size                       int64
	beforeSplice               func() (goOn bool)
	staged, spliced, validated atomic.Int64
	latest                     atomic.Pointer[splice.Pipe]
}

func (f *splicedFile) Size() int64 { return f.size }

func (f *splicedFile) ReadAt(p []byte, off int64) (int, error) {
	f.staged.Add(1)
	return f.File.ReadAt(p, off)
}

func (f *splicedFile) Splice(pipe *splice.Pipe, off int64, size int) bool {
	ok := f.beforeSplice() && pipe.Fill(int(f.Fd()), off, size)
	if ok {
		f.spliced.Add(1)
		f.latest.Store(pipe)
	}
	return ok
}

func (f *splicedFile) Validate(end int64) error {
	f.validated.Add(1)
	if Must(f.Stat()).Size() < end {
		return errs.New(errs.ErrRange, "%w", io.ErrUnexpectedEOF)
	}
	return nil
}

// A fileShare is a file that one agent shares with another, over TCP.
type fileShare struct {
	*testing.T
	*splicedFile
	reader, owner *Agent
	peer          *Peer
	share         *Share
	remote        *list.List
	content       []byte
}

func newFileShare(t *testing.T, size int, roundTrip time.Duration) *fileShare {
	s := &fileShare{T: t, reader: newAgent(t), owner: newAgent(t), content: Noise(1, size)}
	file := Must(os.OpenFile(TempFile(t, "file", s.content), os.O_RDWR, 0))
	s.splicedFile = &splicedFile{File: file, size: int64(size), beforeSplice: func() bool { return true }}
	s.share = Must(s.owner.Share(list.Range(Must(s.owner.Attach(s.splicedFile)).Region, 0, s.size), ShareOptions{Readable: true}))
	s.peer = withBulkLanes(t, Must(s.reader.Connect(Context(t), s.owner.Ticket())))
	s.remote = list.Range(Must(s.peer.Open(Context(t), s.share.Name())).Region, 0, s.size)
	q := &s.peer.currentLink().first.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.window.minRTT = roundTrip
	return s
}

// served is the reader as the owner has it.
func (s *fileShare) served() *Peer { return s.owner.peerOf(s.reader.self.Instance) }

func (s *fileShare) start(dst *list.List, notification []byte) *Request {
	r := Must(s.reader.Prepare(dst, s.remote))
	Check(s.T, r.Start(Context(s.T), notification))
	return r
}

// startAndFreeze returns once a read's only chunk is in the socket, and the reader has not looked at it.
func (s *fileShare) startAndFreeze() (r *Request, thaw func()) {
	frozen := make(chan []*lane, 1)
	s.beforeSplice = func() bool {
		lanes := s.peer.currentLink().lanes()
		for _, l := range lanes {
			Eventually(s.T, "the lane to be free", l.take)
		}
		frozen <- lanes
		return true
	}
	r = s.start(memoryList(s.reader, make([]byte, s.size)), []byte("read"))
	lanes := Await(s.T, frozen, "the owner to splice")
	Eventually(s.T, "the reply to leave", func() bool {
		for _, l := range s.served().currentLink().lanes() {
			if l.responder.bytesRead.Load() > 0 {
				return true
			}
		}
		return false
	})
	return r, func() {
		for _, l := range lanes {
			l.drop()
			l.wake()
		}
	}
}

func TestALargeReadOfAFileIsSplicedAndValidated(t *testing.T) {
	const chunks = 12
	s := newFileShare(t, chunks*wire.MaxBody+100, time.Nanosecond)
	memory, store := make([]byte, s.size), &sliceStore{content: make([]byte, s.size)}
	Check(t, s.start(memoryList(s.reader, memory), nil).Wait())
	Check(t, s.start(storeList(s.reader, store), nil).Wait())
	WantBytes(t, memory, s.content)
	WantBytes(t, store.content, s.content)
	if staged, spliced, validated := s.staged.Load(), s.spliced.Load(), s.validated.Load(); staged != 2 || spliced != 2*chunks || validated != spliced {
		t.Errorf("%d chunks were staged, %d spliced and %d validated", staged, spliced, validated)
	}
}

func TestAReadIsStagedIfSplicingWouldNotPayOrFails(t *testing.T) {
	for name, roundTrip := range map[string]time.Duration{"a short read": maxSpliceRoundTrip, "no pipe": time.Nanosecond} {
		s := newFileShare(t, wire.MaxBody, roundTrip)
		s.beforeSplice = func() bool { return name != "no pipe" }
		memory := make([]byte, s.size)
		Check(t, s.start(memoryList(s.reader, memory), nil).Wait())
		WantBytes(t, memory, s.content)
		if s.staged.Load() != 1 || s.validated.Load() != 0 {
			t.Errorf("with %s, %d chunks were staged and %d validated", name, s.staged.Load(), s.validated.Load())
		}
	}
}

func TestASplicedReadFailsIfItsShareClosesBeforeTheBytesArrive(t *testing.T) {
	s := newFileShare(t, minSplice, time.Nanosecond)
	r, thaw := s.startAndFreeze()
	s.share.Close()
	Must(s.WriteAt(Noise(2, minSplice), 0))
	thaw()
	WantError(t, r.Wait(), errs.ErrRevoked)
	Check(t, s.peer.Notify(Context(t), ApplicationChannel, []byte("later")))
	WantBytes(t, Must(s.owner.NextNotification(Context(t), ApplicationChannel)).Data, []byte("later"))
}

// The kernel puts zeros in the rest of the last page, though the socket still refers to it.
func TestASplicedReadFailsIfItsFileIsTruncatedBeforeTheBytesArrive(t *testing.T) {
	s := newFileShare(t, minSplice, time.Nanosecond)
	r, thaw := s.startAndFreeze()
	Check(t, s.Truncate(minSplice-10))
	thaw()
	WantError(t, r.Wait(), errs.ErrRange)
}

func TestAPipeIsClosedIfItsLinkStopsFirst(t *testing.T) {
	s := newFileShare(t, minSplice, time.Nanosecond)
	stopped := make(chan struct{})
	s.beforeSplice = func() bool {
		k := s.served().currentLink()
		go func() {
			s.served().Close()
			close(stopped)
		}()
		<-k.ctx.Done()
		return true
	}
	r := s.start(memoryList(s.reader, make([]byte, s.size)), nil)
	Await(t, stopped, "the peer to close")
	WantError(t, r.Wait(), errs.ErrPeerLost)
	if *s.latest.Load() != (splice.Pipe{}) || s.spliced.Load() != 1 {
		t.Error("the pipe is still open, or was never filled")
	}
}

func TestOnlyAFileCanBeValidated(t *testing.T) {
	s := newFileShare(t, 1, time.Nanosecond)
	memory := Must(s.owner.Share(memoryList(s.owner, make([]byte, 1)), ShareOptions{Readable: true}))
	l := s.served().currentLink().first
	Eventually(t, "the lane to be free", l.take)
	defer l.leave()
	WantError(t, l.responder.validate([]wire.Extent{{Share: memory.descriptor.ID, Len: 1}}), errs.ErrDenied)
}
