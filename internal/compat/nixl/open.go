package nixl

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"strings"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/file"
)

// A fileRow is a file or block device that is being registered.
type fileRow struct {
	paths *pathReader
	kind  addr.Kind
	addr.Row
	size   int64
	source any // set by open
}

// open opens the path in a text of the form MODES:path, or else takes the device for an open file.
func (r *fileRow) open(text string) (*fileStore, error) {
	modes, path, hasPath := strings.Cut(text, ":")
	access, extras, _ := strings.Cut(modes, ",")
	switch {
	case hasPath && (access == "ro" || access == "rw"):
		return r.openOwn(path, access, extras)
	case r.kind == addr.Block || r.Device > math.MaxInt32:
		return nil, errs.New(errs.ErrNotFound, "no path is known for device %d", r.Device)
	}
	return r.openCallers(text)
}

func (r *fileRow) openCallers(name string) (*fileStore, error) {
	c, isRegular, err := statDescriptor(int(r.Device), name, r.paths)
	if err != nil {
		return nil, err
	}
	r.source = c.source
	s := &fileStore{size: r.size, callers: c}
	if !isRegular { // then only a block device opens, and it cannot grow
		s.size, err = c.deviceSize()
		if err != nil {
			return nil, err
		}
		if r.Len > 0 && r.size > s.size {
			return nil, errs.New(errs.ErrRange, "the device holds %d bytes", s.size)
		}
	}
	return s.with(store.Capabilities{Path: "file", ReadOnly: !c.writable(), Queued: c.flags&directFlag != 0}), nil
}

func (r *fileRow) openOwn(path, access, extras string) (*fileStore, error) {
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
	r.source = fmt.Sprint(id.Dev, id.Ino, options)
	if r.Len > 0 || stat.Mode()&fs.ModeDevice == 0 { // a device cannot grow
		options.Size = r.size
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
