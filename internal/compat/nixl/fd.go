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

// A file that is registered by its descriptor stays the caller's: closing the descriptor must free the file's space and
// locks. So the registration keeps only the file's identity. Each batch works on a duplicate that has been checked
// against the identity, so reuse of the number cannot redirect it to another file.

// lockPeriod is how often to retry closing a duplicate of a locked file.
const lockPeriod = 100 * time.Millisecond

// An identity tells a file from every other, even from a later one with its inode number.
type identity struct {
	device, inode uint64
	generation    string // empty if the file system does not say
}

// An openKey is a file, and the flags that it was opened with.
type openKey struct {
	identity
	flags int
}

func (o openKey) writable() bool {
	return o.flags&unix.O_ACCMODE != unix.O_RDONLY && o.flags&unix.O_APPEND == 0
}

// A callersFile is what a descriptor referred to when it was registered.
type callersFile struct {
	openKey
	fd         int
	name, path string // the path is empty if it is not known
}

func statDescriptor(fd int, name string) (c *callersFile, isRegular bool, err error) {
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

// isAt reports whether a descriptor refers to the file, with the same access.
func (c *callersFile) isAt(fd int) bool {
	id, _, err := identify(fd, "")
	flags, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flagsErr == nil && id == c.identity && (flags^c.flags)&(unix.O_ACCMODE|unix.O_APPEND) == 0
}

// open duplicates the descriptor or, if the caller has closed it, opens the path that it had. It checks the identity
// first, so that it opens no other file.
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

// checked returns a new descriptor, unless another thread has replaced the file meanwhile.
func (c *callersFile) checked(fd int, err error) (int, error) {
	if err == nil && !c.isAt(fd) {
		return -1, errors.Join(unix.EBADF, posixlock.Close(fd))
	}
	return fd, err
}

// An openFile is a caller's file while batches use it. They share it, so that a lock keeps few duplicates open.
type openFile struct {
	openKey
	users int // under openFiles.mu

	mu    sync.Mutex // for opening these
	file  *os.File
	store *file.File
}

var openFiles = struct {
	mu  sync.Mutex
	all map[openKey]*openFile
}{all: make(map[openKey]*openFile)}

func (c *callersFile) acquire() (*openFile, error) {
	openFiles.mu.Lock()
	o := openFiles.all[c.openKey]
	if o == nil {
		o = &openFile{openKey: c.openKey}
		openFiles.all[c.openKey] = o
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
	if o.unrefUnlessLast() {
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
		delete(openFiles.all, o.openKey)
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

func (o *openFile) unrefUnlessLast() bool {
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
