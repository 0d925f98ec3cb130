package region

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An Exporter is memory that other processes on the host can map.
type Exporter interface {
	// Export returns how they do, which holds until the region closes. The memory is not freed under them. The
	// directory is the agent's, and the same in each call.
	Export(socketdir.Dir) (wire.Mapping, error)
}

// A Remappable is exported memory whose owner may put other memory at its addresses while its region is open.
type Remappable interface {
	// CheckImports fails with [wire.ErrUnmapped] if any process has the earlier memory mapped, and asks those to unmap.
	// It may block.
	CheckImports() error
}

// An Importer maps what others export, as the source of copies to its own regions. Equal ones serve the same regions.
type Importer interface {
	// Import waits for the exporter's process, and needs no guard.
	Import(context.Context, socketdir.Dir, mapref.Token) (Import, error)
}

// A DeviceImporter takes writes from mappings too.
type DeviceImporter interface {
	Importer
	// Scratch returns memory of this process's that serves as an import does, and can be written.
	Scratch(size int64) (Import, error)
}

// An Import is another process's memory. It closes by itself once that process closes the memory, or dies.
type Import interface {
	// Bytes cannot be copied from once the import is closing.
	Bytes() *Region
	Closing() bool
	// Close waits for the copies that are using it, and unmaps.
	Close() error
}

// An Exposure is a device's memory, made ready for RDMA NICs.
type Exposure struct {
	nic.Memory
	// Flush is nil if kernels see what a NIC has written with no flush. Otherwise it makes them, and may block.
	Flush func() error
	// NotVisible is why nothing can make them, or nil.
	NotVisible error
	// Replaced reports whether the exposed memory has left its addresses, and may block. It is nil if that cannot happen.
	Replaced func() bool
	// Close follows that of every registration.
	Close func() error
}
