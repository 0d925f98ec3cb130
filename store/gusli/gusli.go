// Package gusli makes the block devices of GUSLI servers into regions. They are GUSLI's type N.
//
//	device, err := gusli.Open("/run/gusli/nvme0", "11", gusli.Options{Write: true})
//	stored, err := agent.Attach(device)
//	defer stored.Close()
//	err = agent.Copy(ctx, stored.Blocks(65536).Pick(slots), blocks, ferry.CopyOptions{})
//
// GUSLI's client library aborts its process when a server dies, and erases the memory that is registered with it. So it
// runs in a child process for each device, and bytes are copied once, through a buffer that the server maps. That program is
// ferry-gusli, which must be in PATH. Compile it from client/ferry-gusli.cpp in this package.
package gusli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/store"
)

// Options says how a device is opened. The zero value reads all of it.
type Options struct {
	// Write lets the device be written.
	Write bool
	// Offset and Size choose a part of the device, in bytes. A Size of zero is the rest.
	Offset, Size int64

	// The rest belong to the connection, which a process makes once for all its stores of one device.

	// Cookie is GUSLI's security cookie, of up to 15 characters. The default is NIXL's, "sec=0x3".
	Cookie string
	// ClientName appears in the server's log, cut to 8 characters. The default is "ferry".
	ClientName string
	// MaxRequests limits the requests in flight, as the server's own limit does. The default is 256.
	MaxRequests int
	// Timeout bounds connecting, and each batch of up to 2 MiB. The default is 30 s.
	Timeout time.Duration
}

// A Device is a store for [ferry.Agent.Attach]. Its methods are safe for concurrent use, with copies too.
//
// A copy to it is done once the server says so. GUSLI has no flush. Any offset and length may be used, but a write of part
// of a block first reads that block, and runs alone. It could undo another process's write to the rest of the block.
//
// If the server dies or times out, every later call fails with [ferry.ErrPeerLost], until the device is opened again. A
// stalled server may yet apply a write that has failed. It never touches the caller's memory.
type Device struct {
	connection   *connection
	offset, size int64
	writable     bool

	guard     guard.Guard
	closeOnce sync.Once
}

var (
	_ ferry.Store    = (*Device)(nil)
	_ store.Provider = (*Device)(nil)
)

// Open connects to a server on this host. Its address is the path of a Unix socket, or "t" for TCP or "u" for UDP followed by
// a host. The id names the device, in up to 16 characters.
func Open(address, id string, opts Options) (*Device, error) {
	opts.Cookie, opts.ClientName = cmp.Or(opts.Cookie, "sec=0x3"), cmp.Or(opts.ClientName, "ferry")
	opts.MaxRequests, opts.Timeout = cmp.Or(opts.MaxRequests, 256), cmp.Or(opts.Timeout, 30*time.Second)
	if err := check(address, id, opts); err != nil {
		return nil, failed("open", address, err)
	}
	c, err := connect(address, id, opts)
	if err != nil {
		return nil, failed("open", address, err)
	}
	rest := c.client.size - opts.Offset
	if rest < opts.Size {
		c.release()
		return nil, failed("open", address, errs.New(errs.ErrRange, "the device holds %d bytes", c.client.size))
	}
	return &Device{connection: c, offset: opts.Offset, size: cmp.Or(opts.Size, rest), writable: opts.Write}, nil
}

func check(address, id string, opts Options) error {
	switch {
	case opts.Offset < 0 || opts.Size < 0:
		return errs.New(errs.ErrRange, "the offset is %d and the size %d", opts.Offset, opts.Size)
	case opts.MaxRequests < 0 || opts.Timeout < 0:
		return errs.New(errs.ErrRange, "the limit of requests is %d and the timeout %v", opts.MaxRequests, opts.Timeout)
	case len(address) < 2 || !strings.ContainsAny(address[:1], "/tu"):
		return errs.New(errs.ErrRange, "an address is the absolute path of a socket, or t or u followed by a host")
	}
	return cmp.Or(checkWord("address", address, 63), checkWord("ID", id, 16), checkWord("cookie", opts.Cookie, 15))
}

// checkWord passes what can be a field of GUSLI's configuration.
func checkWord(what, word string, limit int) error {
	if word == "" || len(word) > limit || strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }) {
		return errs.New(errs.ErrRange, "the %s must be 1 to %d ASCII characters, with no space or #", what, limit)
	}
	return nil
}

// Capabilities implements [store.Provider]. A Device is a batcher.
func (d *Device) Capabilities() store.Capabilities {
	return store.Capabilities{Self: d, Path: "gusli", ReadOnly: !d.writable, Batcher: batcher{d}}
}

// Size returns the extent that may be addressed.
func (d *Device) Size() int64 { return d.size }

// BlockSize returns the unit in which the server reads and writes.
func (d *Device) BlockSize() int64 { return d.connection.client.block }

// ReadAt implements [io.ReaderAt].
func (d *Device) ReadAt(p []byte, off int64) (int, error) {
	n := len(p)
	if off >= 0 {
		off = min(off, d.size)
		n = int(min(int64(n), d.size-off))
	}
	if err := (batcher{d}).Move(false, []store.Piece{{Offset: off, Memory: p[:n]}}); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt implements [io.WriterAt].
func (d *Device) WriteAt(p []byte, off int64) (int, error) {
	if err := (batcher{d}).Move(true, []store.Piece{{Offset: off, Memory: p}}); err != nil {
		return 0, err
	}
	return len(p), nil
}

type batcher struct{ d *Device }

func (b batcher) Move(write bool, pieces []store.Piece) error {
	operation := "read"
	if write {
		operation = "write"
	}
	return failed(operation, b.d.connection.address, b.d.move(write, pieces))
}

func (d *Device) move(write bool, pieces []store.Piece) error {
	if !d.guard.Acquire() {
		return errs.New(errs.ErrClosed, "the device has been closed")
	}
	defer d.guard.Release()
	if write && !d.writable {
		return errs.New(errs.ErrDenied, "it is open only for reading")
	}
	for i, p := range pieces {
		// The server trusts its client's ranges.
		if p.Offset < 0 || int64(len(p.Memory)) > d.size-p.Offset {
			return errs.New(errs.ErrRange, "%d bytes at %d are not within its %d", len(p.Memory), p.Offset, d.size)
		}
		pieces[i].Offset += d.offset
	}
	return d.connection.move(write, pieces)
}

// Close waits for the calls that are using the store. The last store of a device then disconnects. Closing its region does
// that. A second Close returns nil.
func (d *Device) Close() error {
	d.closeOnce.Do(func() {
		d.guard.Close()
		d.connection.release()
	})
	return nil
}

func failed(operation, address string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s GUSLI device %q: %w", operation, address, err)
}
