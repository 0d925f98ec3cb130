package region

import (
	"io"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/store"
)

// A Store holds bytes that the CPU cannot address. It may also be an io.WriterAt.
type Store interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// A Capabilities is the faster way into one of Ferry's own stores, which embeds a hook to it. Unlike a user's
// store, it may be lent the user's memory. Either Batcher or Object is set, and a Device is the
// Batcher too.
type Capabilities struct {
	Self     Store
	Path     string // as users see it in Stats
	ReadOnly bool
	Queued   bool // a device moves the bytes, not the calling thread
	Batcher  store.Batcher
	Object   store.Object
	Device   Device
	// A device that can be mapped between processes has both of these, and memory from Alloc the first.
	Exporter Exporter
	Importer DeviceImporter
}

// CapabilitiesOf returns a store's driver. That of a user's store is zero, but for ReadOnly.
func CapabilitiesOf(s Store) Capabilities {
	// A user's type that embeds one of ours has the hook too, but its own methods must not be bypassed.
	if front, ok := s.(hook.Front[*Capabilities]); ok {
		if d := hook.Follow(front); d != nil && d.Self == s {
			return *d
		}
	}
	_, writable := s.(io.WriterAt)
	return Capabilities{ReadOnly: !writable}
}
