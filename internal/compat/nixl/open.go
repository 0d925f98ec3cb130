package nixl

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
	"github.com/ferry-xfer/ferry/internal/base/procmaps"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store/cuda"
	"github.com/ferry-xfer/ferry/store/file"
)

// unbounded is the extent of storage that is registered with no length.
var unbounded = map[Kind]uint64{File: 1 << 62, Block: 1 << 62, Object: 10_000 * 5 << 30}

// open makes the region that a registration stands for. That of storage starts at offset 0.
func (a *Agent) open(kind Kind, row Row, info string, maps *procmaps.Reader) (e *entry, err error) {
	if row.Addr > math.MaxInt64 || row.Len > math.MaxInt64-row.Addr {
		return nil, errs.New(errs.ErrRange, "it ends past 2^63")
	}
	e = &entry{kind: kind, Row: row, end: row.Addr + row.Len}
	if kind.isMemory() {
		e.base = row.Addr
	} else if row.Len == 0 {
		e.end = max(unbounded[kind], row.Addr)
	}
	var store ferry.Store
	switch {
	case kind == DRAM || (kind == VRAM && row.Len == 0):
		e.region, err = a.openHost(row, maps)
		return e, err
	case kind == VRAM:
		store, err = cuda.Wrap(uintptr(row.Addr), int64(row.Len))
	case kind == Object:
		e.source = objectKey(row, info)
		store, err = a.openObject(e.source, int64(e.end))
	case kind == File || kind == Block:
		store, err = e.openFile(info)
	default:
		err = errs.New(errs.ErrRange, "there is no such memory type")
	}
	if err != nil {
		return nil, err
	}
	e.end = min(e.end, e.base+uint64(store.Size()))
	e.region, err = a.engine.Attach(store)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return e, nil
}

// openHost makes a read-only region of a mapping that is read-only.
func (a *Agent) openHost(row Row, maps *procmaps.Reader) (*engine.Region, error) {
	memory, err := hostmem.At(uintptr(row.Addr), int(row.Len))
	if err != nil {
		return nil, err
	}
	access := maps.Access(row.Addr, row.Len)
	if access == procmaps.None {
		return nil, errs.New(errs.ErrRange, "not all of it can be read, so it is not host memory")
	}
	return a.engine.RegisterAs(memory, access == procmaps.ReadWrite)
}

func objectKey(row Row, info string) string { return cmp.Or(info, strconv.FormatUint(row.Device, 10)) }

// openFile opens the path in a text of the form MODES:path, or else takes the device for an open file.
func (e *entry) openFile(info string) (*fileStore, error) {
	modes, path, hasPath := strings.Cut(info, ":")
	access, extras, _ := strings.Cut(modes, ",")
	switch {
	case hasPath && (access == "ro" || access == "rw"):
		return e.openOwn(path, access, extras)
	case e.kind == Block || e.Device > math.MaxInt32:
		return nil, errs.New(errs.ErrNotFound, "no path is known for device %d", e.Device)
	}
	return e.openCallers(cmp.Or(info, fmt.Sprint("file descriptor ", e.Device)))
}

func (e *entry) openCallers(name string) (*fileStore, error) {
	c, isRegular, err := examine(int(e.Device), name)
	if err != nil {
		return nil, err
	}
	e.source = fmt.Sprint(c.opening, c.path)
	s := &fileStore{size: int64(e.end), callers: c}
	if !isRegular { // then only a block device opens, and it cannot grow
		o, err := c.acquire()
		if err != nil {
			return nil, err
		}
		s.size = o.store.Size()
		if e.Len > 0 && int64(e.end) > s.size {
			err = errs.New(errs.ErrRange, "the device holds %d bytes", s.size)
		}
		if err := errors.Join(err, o.release()); err != nil {
			return nil, err
		}
	}
	return s.withDriver(region.Driver{Path: "file", ReadOnly: !c.writable(), Queued: c.flags&directFlag != 0}), nil
}

func (e *entry) openOwn(path, access, extras string) (*fileStore, error) {
	f, options, err := openPath(path, access, extras)
	if err != nil {
		return nil, err
	}
	defer posixlock.CloseFile(f) // the store has its own
	stat, err := f.Stat()
	if err != nil {
		return nil, err
	}
	// A device's number may have passed to another file.
	id := stat.Sys().(*syscall.Stat_t)
	e.source = fmt.Sprint(id.Dev, id.Ino, options)
	if e.Len > 0 || stat.Mode()&fs.ModeDevice == 0 { // a device cannot grow
		options.Size = int64(e.end)
	}
	own, err := file.New(f, options)
	if err != nil {
		return nil, err
	}
	return storeOfOwn(own), nil
}

func openPath(path, access, extras string) (*os.File, file.Options, error) {
	var options file.Options
	flags := os.O_RDONLY
	options.Write = access == "rw"
	if options.Write {
		flags = os.O_RDWR
	}
	for extra := range strings.SplitSeq(extras, ",") {
		switch extra {
		case "direct":
			options.Direct = true
		case "sync":
			flags |= os.O_SYNC
		case "create":
			flags |= os.O_CREATE
		case "noatime", "":
		default:
			return nil, options, errs.New(errs.ErrRange, "%q is not direct, sync, noatime or create", extra)
		}
	}
	if stat, err := os.Stat(path); err == nil && stat.Mode()&fs.ModeNamedPipe != 0 { // opening it could hang
		return nil, options, fmt.Errorf("%s is a pipe", path)
	}
	f, err := os.OpenFile(path, flags, 0o644)
	return f, options, err
}
