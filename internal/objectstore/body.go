package objectstore

import (
	"errors"
	"io"
	"sync"
)

var errBodyDetached = errors.New("the request's body was read after the request had ended")

// A body is what a request sends. net/http may go on reading one after the request has returned, when the
// user may have freed the memory, so it is detached from its source before that.
type body struct {
	size int64
	open func(at int64) io.ReadCloser
	fail func(error) // is told of the source's errors

	mu      sync.Mutex
	at      int64
	reader  io.ReadCloser // from at on, or nil
	drained bool          // it has been read to its end
	closed  bool
}

func (b *body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.at >= b.size:
		return 0, io.EOF
	case b.closed:
		b.fail(errBodyDetached)
		return 0, errBodyDetached
	case b.reader == nil:
		b.reader = b.open(b.at)
	}
	n, err := b.reader.Read(p)
	b.at += int64(n)
	if b.at == b.size {
		b.drained = true
		b.drop()
	} else if err != nil {
		b.fail(err)
	}
	return n, err
}

// Seek is how an SDK measures a body, and rewinds it for a checksum or a retry.
func (b *body) Seek(off int64, whence int) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	off += [...]int64{io.SeekStart: 0, io.SeekCurrent: b.at, io.SeekEnd: b.size}[whence]
	if off != b.at {
		b.drop()
		b.at = off
	}
	return off, nil
}

// detach waits for a Read, and refuses later ones. It reports whether the store may have had every byte.
func (b *body) detach() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.drop()
	return b.drained || b.size == 0
}

func (b *body) drop() {
	if b.reader != nil {
		_ = b.reader.Close()
		b.reader = nil
	}
}
