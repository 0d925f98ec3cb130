package nixl

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
	"github.com/ferry-xfer/ferry/store/file"
)

// A file that is registered by its descriptor stays the caller's: closing that must free its space and its locks. So
// the registration has only the file's identity. Each batch works on a duplicate that has been checked against it,
// which no reuse of the number can turn to another file.

// lockPeriod is how often a duplicate that cannot be closed yet is looked at.
const lockPeriod = 100 * time.Millisecond

// An identity tells a file from every other, even from a later one with its inode number.
type identity struct {
	device, inode uint64
	generation    string // empty if the file system does not say
}

// An opening is a file, and the flags that it was opened with.
type opening struct {
	identity
	flags int
}

func (o opening) writable() bool {
	return o.flags&unix.O_ACCMODE != unix.O_RDONLY && o.flags&unix.O_APPEND == 0
}

// A callersFile is what a descriptor stood for when it was registered.
type callersFile struct {
	opening
	fd         int
	name, path string // the path is empty if it is not known
}

func examine(fd int, name string) (c *callersFile, isRegular bool, err error) {
	c = &callersFile{fd: fd, name: name}
	c.flags, err = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil {
		c.identity, isRegular, err = identify(fd, "")
	}
	if err != nil {
		return nil, false, fmt.Errorf("file descriptor %d: %w", fd, err)
	}
	c.path, _ = os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	return c, isRegular, nil
}

// isAt reports whether a descriptor stands for the file, with the same access.
func (c *callersFile) isAt(fd int) bool {
	id, _, err := identify(fd, "")
	flags, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flagsErr == nil && id == c.identity && (flags^c.flags)&(unix.O_ACCMODE|unix.O_APPEND) == 0
}

// open duplicates the descriptor or, if the caller has closed it, opens the path that it had. It looks before it
// does either, so as not to open what is none of its business.
func (c *callersFile) open() (*os.File, error) {
	var fd int
	err := error(unix.EBADF)
	if c.isAt(c.fd) {
		fd, err = c.checked(unix.FcntlInt(uintptr(c.fd), unix.F_DUPFD_CLOEXEC, 0))
	}
	if errors.Is(err, unix.EBADF) && c.path != "" {
		if id, _, _ := identify(unix.AT_FDCWD, c.path); id == c.identity {
			fd, err = c.checked(unix.Open(c.path, c.flags|unix.O_CLOEXEC, 0))
		}
	}
	switch {
	case errors.Is(err, unix.EBADF):
		return nil, errs.New(errs.ErrNotFound, "file descriptor %d has been closed, and its file is no longer at %q", c.fd, c.path)
	case err != nil:
		return nil, fmt.Errorf("open %s again: %w", c.name, err)
	}
	return os.NewFile(uintptr(fd), c.name), nil
}

// checked passes on a new descriptor, unless another thread has put some other file in the way.
func (c *callersFile) checked(fd int, err error) (int, error) {
	if err == nil && !c.isAt(fd) {
		return -1, errors.Join(unix.EBADF, posixlock.Close(fd))
	}
	return fd, err
}

// An openFile is a caller's file while batches use it. They share it, so that few are kept for the sake of a lock.
type openFile struct {
	opening
	users int // under openFiles.mu

	mu    sync.Mutex // for opening these
	file  *os.File
	store *file.File
}

var openFiles = struct {
	mu  sync.Mutex
	all map[opening]*openFile
}{all: make(map[opening]*openFile)}

func (c *callersFile) acquire() (*openFile, error) {
	openFiles.mu.Lock()
	o := openFiles.all[c.opening]
	if o == nil {
		o = &openFile{opening: c.opening}
		openFiles.all[c.opening] = o
	}
	o.users++
	openFiles.mu.Unlock()
	if err := o.open(c); err != nil {
		return nil, errors.Join(err, o.release())
	}
	return o, nil
}

func (o *openFile) open(c *callersFile) (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file == nil {
		o.file, err = c.open()
	}
	if err == nil && o.store == nil {
		o.store, err = file.New(o.file, file.Options{Write: c.writable()})
	}
	return err
}

// release ends one use. After the last it closes the descriptors, as soon as that would drop no lock.
func (o *openFile) release() (err error) {
	if o.leaveUnlessLast() {
		return nil
	}
	if o.isLocked() {
		time.AfterFunc(lockPeriod, func() { _ = o.release() }) // its batches have ended, so there is nobody to tell
		return nil
	}
	openFiles.mu.Lock()
	o.users--
	last := o.users == 0
	if last {
		delete(openFiles.all, o.opening)
	}
	openFiles.mu.Unlock()
	if last && o.store != nil {
		err = o.store.Close()
	}
	if last && o.file != nil {
		err = errors.Join(err, o.file.Close())
	}
	return err
}

func (o *openFile) leaveUnlessLast() bool {
	openFiles.mu.Lock()
	defer openFiles.mu.Unlock()
	if o.users == 1 {
		return false
	}
	o.users--
	return true
}

// isLocked reports whether the process has a POSIX record lock on the file, which closing any descriptor would drop.
func (o *openFile) isLocked() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.file != nil && posixlock.Held(int(o.file.Fd()))
}
