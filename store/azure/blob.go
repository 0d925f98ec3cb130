package azure

import (
	"context"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/objectstore"
	"github.com/ferry-xfer/ferry/store"
)

// A Blob is a store for [ferry.Agent.Attach]. Its methods are safe for concurrent use.
//
// It refers to one version: the first that it sees, and after each of its own writes the next. Once someone
// else has replaced that, reads give [ferry.ErrRevoked]. So does a copy that is reading it while it is
// written, but for a peer's: as with memory, that may have bytes from before and after.
type Blob struct {
	o *objectstore.Object
}

var (
	_ ferry.Store    = (*Blob)(nil)
	_ store.Provider = (*Blob)(nil)
)

// Blob returns a store with the given extent, and makes no request. The blob need not exist, and may
// hold more or less than size. A read past its end is [ferry.ErrRange].
//
// A name with a backslash, or with a dot at its end or before a slash, is refused: Azure would take it for another.
func (c *Container) Blob(name string, size int64) (*Blob, error) {
	return wrap(c.shared.Object(name, size))
}

// Open returns a store for all of a blob that exists, at the cost of one HEAD. A missing blob or
// container is [ferry.ErrNotFound], and wrong credentials are [ferry.ErrDenied].
func (c *Container) Open(ctx context.Context, name string) (*Blob, error) {
	return wrap(c.shared.Open(ctx, name))
}

func wrap(o *objectstore.Object, err error) (*Blob, error) {
	if err != nil {
		return nil, err
	}
	return &Blob{o}, nil
}

// Capabilities implements [store.Provider], with a [store.Object] that is also a [store.Verifier].
func (b *Blob) Capabilities() store.Capabilities {
	return store.Capabilities{Self: b, Path: "azure", Object: b.o}
}

// Size returns the extent that may be addressed.
func (b *Blob) Size() int64 { return b.o.Size() }

// Metadata returns the user metadata that [Container.Open] found, with its names in lower case.
func (b *Blob) Metadata() map[string]string { return b.o.Metadata() }

// SetMetadata gives later writes their user metadata. Until it is called they have none. A write fails unless each name
// is ASCII letters, digits and underscores, with no digit first, and each value is printable ASCII with no space at its ends.
func (b *Blob) SetMetadata(metadata map[string]string) { b.o.SetMetadata(metadata) }

// ReadAt implements [io.ReaderAt], within the extent, and with one request that only Close can end. A copy
// does not call it. There is no WriteAt, since only a copy can replace a blob.
func (b *Blob) ReadAt(p []byte, off int64) (int, error) { return b.o.ReadAt(p, off) }

// Close ends the blob's requests and waits for them. Closing its region does that. The container stays open.
func (b *Blob) Close() error { return b.o.Close() }
