package stores

import (
	"context"
	"errors"
	"flag"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/storetest"
)

var runBroken = flag.Bool("broken", false, "test the stores that each break one rule, and so must fail")

type factory = func(testing.TB, []byte) (ferry.Store, storetest.Backing)

func TestBroken(t *testing.T) {
	if !*runBroken {
		t.Skip("these are meant to fail")
	}
	for name, newStore := range map[string]factory{
		"WrongSize":    onDisk(func(d *Disk) ferry.Store { d.Length++; return d }),
		"BadPath":      onDisk(func(d *Disk) ferry.Store { return &batcher{Batcher: Batcher{*d}, path: d.Name()} }),
		"CopiedSelf":   onDisk(func(d *Disk) ferry.Store { return &copiedSelf{Batcher{*d}} }),
		"WriteBehind":  onDisk(func(d *Disk) ferry.Store { return writeBehind{d} }),
		"SharedOffset": onDisk(func(d *Disk) ferry.Store { return sharedOffset{d} }),

		"SkipsAPiece": moving(func(b *batcher, write bool, pieces []store.Piece) error { return b.correctly(write, pieces[1:]) }),
		"TouchesMemoryLate": moving(func(b *batcher, write bool, pieces []store.Piece) error {
			b.fillAtClose(pieces[0].Memory)
			return b.correctly(write, pieces)
		}),
		"ChangesItsSource": moving(func(b *batcher, write bool, pieces []store.Piece) error {
			if write {
				defer clear(pieces[0].Memory)
			}
			return b.correctly(write, pieces)
		}),
		"KeepsMemory": moving(func(b *batcher, write bool, pieces []store.Piece) error {
			b.kept.Store("latest", pieces)
			return b.correctly(write, pieces)
		}),
		"HidesAShortRead": moving(func(b *batcher, write bool, pieces []store.Piece) error {
			_ = b.correctly(write, pieces)
			return nil
		}),
		"FailsBeforeItIsDone": moving(func(b *batcher, write bool, pieces []store.Piece) error {
			err := b.correctly(write, pieces)
			if err != nil {
				b.fillAtClose(pieces[1].Memory)
			}
			return err
		}),
		"IgnoresThePiecesStore": moving(func(b *batcher, write bool, pieces []store.Piece) error {
			for i := range pieces {
				pieces[i].Batcher = b
			}
			return b.correctly(write, pieces)
		}),

		"LeavesAReaderOpen": replacing(func(b *Blob, ctx context.Context, c store.Content) error {
			c.Open(ctx, 0, c.Size)
			return b.Replace(ctx, c)
		}),
		"UsesContentLate": replacing(func(b *Blob, ctx context.Context, c store.Content) error {
			stop := time.Now().Add(time.Second)
			go func() {
				for time.Now().Before(stop) {
					c.Sent(0)
					time.Sleep(time.Millisecond)
				}
			}()
			return b.Replace(ctx, c)
		}),
		"KeepsAPartialUpload": replacing(func(b *Blob, ctx context.Context, c store.Content) error {
			reader := c.Open(ctx, 0, c.Size)
			defer reader.Close()
			next, err := io.ReadAll(reader)
			b.Server.Store(&next)
			return err
		}),
		"MixesVersions": func(t testing.TB, content []byte) (ferry.Store, storetest.Backing) {
			b, backing := newBlob(t, content)
			return &object{Blob: b.(*Blob), replace: (*Blob).Replace, noSnapshot: true}, backing
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, storetest.Harness{New: newStore, SkipLeakCheck: true})
		})
	}
}

func onDisk(wrap func(*Disk) ferry.Store) factory {
	return func(t testing.TB, content []byte) (ferry.Store, storetest.Backing) {
		disk, backing := newDisk(t, content)
		return wrap(disk.(*Disk)), backing
	}
}

type copiedSelf struct{ Batcher }

func (c copiedSelf) Capabilities() store.Capabilities {
	return store.Capabilities{Self: &c, Path: "broken", Batcher: &c}
}

// writeBehind reports a write as done, and never gets round to it.
type writeBehind struct{ *Disk }

func (writeBehind) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

type sharedOffset struct{ *Disk }

func (s sharedOffset) ReadAt(p []byte, off int64) (int, error) {
	_, err := s.Seek(off, io.SeekStart)
	time.Sleep(time.Millisecond)
	n, readErr := s.Read(p)
	return n, errors.Join(err, readErr)
}

// A batcher has a Move that the test chooses.
type batcher struct {
	Batcher
	path string
	move func(*batcher, bool, []store.Piece) error
	kept sync.Map
}

func moving(move func(*batcher, bool, []store.Piece) error) factory {
	return onDisk(func(d *Disk) ferry.Store { return &batcher{Batcher: Batcher{*d}, path: "broken", move: move} })
}

func (b *batcher) Capabilities() store.Capabilities {
	return store.Capabilities{Self: b, Path: b.path, Batcher: b, MultiStore: b}
}

func (b *batcher) Move(write bool, pieces []store.Piece) error { return b.move(b, write, pieces) }

func (b *batcher) correctly(write bool, pieces []store.Piece) error {
	pieces = slices.Clone(pieces)
	for i, p := range pieces {
		pieces[i].Batcher = &p.Batcher.(*batcher).Batcher
	}
	return b.Batcher.Move(write, pieces)
}

// fillAtClose stands for a request that is still in flight.
func (b *batcher) fillAtClose(memory []byte) { b.kept.Store("late", memory) }

func (b *batcher) Close() error {
	if memory, ok := b.kept.Load("late"); ok {
		clear(memory.([]byte))
	}
	return b.Batcher.Close()
}

// An object has a Replace that the test chooses.
type object struct {
	*Blob
	replace    func(*Blob, context.Context, store.Content) error
	noSnapshot bool
}

func replacing(replace func(*Blob, context.Context, store.Content) error) factory {
	return func(t testing.TB, content []byte) (ferry.Store, storetest.Backing) {
		b, backing := newBlob(t, content)
		return &object{Blob: b.(*Blob), replace: replace}, backing
	}
}

func (o *object) Capabilities() store.Capabilities {
	return store.Capabilities{Self: o, Path: "broken", Object: o}
}

func (o *object) Replace(ctx context.Context, c store.Content) error {
	return o.replace(o.Blob, ctx, c)
}

func (o *object) Get(ctx context.Context, off, n int64) (io.ReadCloser, error) {
	if o.noSnapshot {
		ctx = context.Background()
	}
	return o.Blob.Get(ctx, off, n)
}
