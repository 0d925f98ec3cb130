package stores

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store"
)

const partSize = 128 << 10

// A Blob is an object. Its Server stands for a service across a network.
type Blob struct {
	Server *Server
	Length int64
}

// A Server holds the current version of one object. A version never changes.
type Server struct{ atomic.Pointer[[]byte] }

func (b *Blob) Size() int64  { return b.Length }
func (b *Blob) Close() error { return nil }

func (b *Blob) ReadAt(p []byte, off int64) (int, error) {
	return bytes.NewReader(*b.Server.Load()).ReadAt(p, off)
}

func (b *Blob) Capabilities() store.Capabilities {
	return store.Capabilities{Self: b, Path: "blob", Object: b}
}

func (b *Blob) Parts(int64) (size int64, concurrency int) { return partSize, 4 }

func (b *Blob) Get(ctx context.Context, off, n int64) (io.ReadCloser, error) {
	version := *store.Snapshot(ctx, b, b.Server.Load())
	if off+n > int64(len(version)) {
		return nil, fmt.Errorf("%w: the object has %d bytes", ferry.ErrRange, len(version))
	}
	return io.NopCloser(bytes.NewReader(version[off : off+n])), nil
}

func (b *Blob) Replace(ctx context.Context, content store.Content) error {
	next := make([]byte, content.Size)
	failures := make([]error, content.Concurrency)
	var workers sync.WaitGroup
	for w := range content.Concurrency {
		workers.Go(func() {
			for off := int64(w) * partSize; off < content.Size && failures[w] == nil; off += int64(content.Concurrency) * partSize {
				failures[w] = sendPart(ctx, content, next[off:min(off+partSize, content.Size)], off)
			}
		})
	}
	workers.Wait() // even after a failure, so that every reader is closed
	if err := errors.Join(append(failures, ctx.Err())...); err != nil {
		return err
	}
	b.Server.Store(&next)
	return nil
}

func sendPart(ctx context.Context, content store.Content, part []byte, off int64) error {
	reader := content.Open(ctx, off, int64(len(part)))
	defer reader.Close()
	if _, err := io.ReadFull(reader, part); err != nil {
		return err
	}
	content.Sent(int64(len(part)))
	return nil
}

func (b *Blob) Verify(ctx context.Context, copied io.ReaderAt, size int64) error {
	version := *store.Snapshot(ctx, b, b.Server.Load())
	if size < int64(len(version)) {
		return nil
	}
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, io.NewSectionReader(copied, 0, size)); err != nil {
		return err
	}
	if sum.Sum32() != crc32.ChecksumIEEE(version) {
		return errors.New("the copy does not match the object's checksum")
	}
	return nil
}
