package nixl

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/nowait"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
)

// A file that is registered by its descriptor stays the caller's: closing the descriptor must free the file's space and
// locks. So the registration keeps only the file's identity. Each batch works on a duplicate that has been checked
// against the identity, so reuse of the number cannot redirect it to another file.

// An inode tells a file from the others that exist now.
type inode struct{ device, number uint64 }

// An identity tells a file from every other, even from a later one with its inode number.
type identity struct {
	inode
	generation string // empty if the file system does not say
}

// An openKey is a file, and the flags that it was opened with.
type openKey struct {
	identity
	flags int
}

func (o openKey) writable() bool {
	return o.flags&unix.O_ACCMODE != unix.O_RDONLY && o.flags&unix.O_APPEND == 0
}

// A source is equal for registrations that reach one file in the same way.
type source struct {
	openKey
	path string // empty if it is not known
}

// A callersFile is what a descriptor referred to when it was registered.
type callersFile struct {
	source
	fd         int
	mount      int32              // through which it was opened, or zero if the file system gives no handles
	text       string             // of its registration
	fileSystem *nowait.FileSystem // or nil
	// replaced says that a duplicate has turned out to be of another file, or with other access.
	replaced atomic.Bool
}

func statDescriptor(fd int, text string, paths *pathReader) (c *callersFile, isRegular bool, err error) {
	c = &callersFile{fd: fd, text: text}
	c.flags, err = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil {
		c.identity, c.mount, isRegular, err = identify(fd, "")
	}
	if err != nil {
		return nil, false, fmt.Errorf("file descriptor %d: %w", fd, err)
	}
	c.path = paths.pathOf(fd)
	if isRegular {
		c.fileSystem = nowait.FileSystemOf(fd, c.device)
	}
	return c, isRegular, nil
}

func (c *callersFile) name() string {
	if c.text != "" {
		return c.text
	}
	return fmt.Sprint("file descriptor ", c.fd)
}

// is reports whether a descriptor refers to the file.
func (c *callersFile) is(fd int) bool {
	if c.mount != 0 && hasHandle(fd, c.mount, c.generation) { // which is one system call in place of two
		return true
	}
	id, _, _, err := identify(fd, "")
	return err == nil && id == c.identity
}

// isAt reports whether a descriptor refers to the file with the same access, and returns its flags.
func (c *callersFile) isAt(fd int) (flags int, ok bool) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return flags, err == nil && (flags^c.flags)&(unix.O_ACCMODE|unix.O_APPEND) == 0 && c.is(fd)
}

// seemsInPlace keeps other files from being duplicated, since a duplicate of a locked one has to stay open. It looks
// only at the inode until that has misled it.
func (c *callersFile) seemsInPlace() bool {
	if c.replaced.Load() {
		_, ok := c.isAt(c.fd)
		return ok
	}
	at, err := inodeOf(c.fd)
	return err == nil && at == c.inode
}

// A duplicate is a descriptor of a caller's file, with the flags that it has now.
type duplicate struct{ fd, flags int }

// duplicate returns EBADF if the caller's descriptor no longer refers to the file with the same access.
func (c *callersFile) duplicate() (duplicate, error) {
	if !c.seemsInPlace() {
		return duplicate{}, unix.EBADF
	}
	return c.checked(unix.FcntlInt(uintptr(c.fd), unix.F_DUPFD_CLOEXEC, 0))
}

// open duplicates the descriptor or, if the caller has closed it, opens the path that it had. It checks the identity
// first, so that it opens no other file.
func (c *callersFile) open() (duplicate, error) {
	d, err := c.duplicate()
	if errors.Is(err, unix.EBADF) && c.path != "" {
		if id, _, _, _ := identify(unix.AT_FDCWD, c.path); id == c.identity {
			d, err = c.checked(unix.Open(c.path, c.flags|unix.O_CLOEXEC, 0))
		}
	}
	switch {
	case errors.Is(err, unix.EBADF):
		return d, errs.New(errs.ErrNotFound, "file descriptor %d has been closed, and its file is no longer at %q", c.fd, c.path)
	case err != nil:
		return d, fmt.Errorf("open %s again: %w", c.name(), err)
	}
	return d, nil
}

// checked returns a new descriptor if it refers to the file, with the same access. Otherwise it closes it.
func (c *callersFile) checked(fd int, err error) (duplicate, error) {
	if err != nil {
		return duplicate{}, err
	}
	flags, ok := c.isAt(fd)
	if !ok {
		c.replaced.Store(true)
		return duplicate{}, errors.Join(unix.EBADF, posixlock.Close(fd))
	}
	return duplicate{fd, flags}, nil
}
