package s3

import (
	"context"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/objectstore"
	"github.com/ferry-xfer/ferry/store"
)

// An Object is a store for [ferry.Agent.Attach]. Its methods are safe for concurrent use.
//
// It refers to one version: the first that it sees, and after each of its own writes the next. Once someone
// else has replaced that, reads give [ferry.ErrRevoked]. So does a copy that is reading it while it is
// written, but for a peer's: as with memory, that may have bytes from before and after.
type Object struct {
	o *objectstore.Object
}

var (
	_ ferry.Store    = (*Object)(nil)
	_ store.Provider = (*Object)(nil)
)

// Object returns a store with the given extent, and makes no request. The object need not exist, and may
// hold more or less than size. A read past its end is [ferry.ErrRange].
func (b *Bucket) Object(key string, size int64) (*Object, error) {
	return wrap(b.shared.Object(key, size))
}

// Open returns a store for all of an object that exists, at the cost of one HEAD. A missing object or
// bucket is [ferry.ErrNotFound], and wrong credentials are [ferry.ErrDenied].
func (b *Bucket) Open(ctx context.Context, key string) (*Object, error) {
	return wrap(b.shared.Open(ctx, key))
}

func wrap(o *objectstore.Object, err error) (*Object, error) {
	if err != nil {
		return nil, err
	}
	return &Object{o}, nil
}

// Capabilities implements [store.Provider], with a [store.Object] that is also a [store.Verifier].
func (o *Object) Capabilities() store.Capabilities {
	return store.Capabilities{Self: o, Path: "s3", Object: o.o}
}

// Size returns the extent that may be addressed.
func (o *Object) Size() int64 { return o.o.Size() }

// Metadata returns the user metadata that [Bucket.Open] found.
func (o *Object) Metadata() map[string]string { return o.o.Metadata() }

// SetMetadata gives later writes their user metadata. Until it is called they have none.
func (o *Object) SetMetadata(metadata map[string]string) { o.o.SetMetadata(metadata) }

// ReadAt implements [io.ReaderAt], within the extent, and with one request that only Close can end. A copy
// does not call it. There is no WriteAt, since only a copy can replace an object.
func (o *Object) ReadAt(p []byte, off int64) (int, error) { return o.o.ReadAt(p, off) }

// Close ends the object's requests and waits for them. Closing its region does that. The bucket stays open.
func (o *Object) Close() error { return o.o.Close() }
