package nixl

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/posixlock"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/gds"
)

// lockPeriod is how often to retry closing a duplicate of a locked file.
const lockPeriod = 100 * time.Millisecond

// An openFile is a caller's file while batches use it. They share it, so that a lock keeps few duplicates open.
type openFile struct {
	openKey
	users int // under openFiles.mu

	mu         sync.Mutex // for setting the rest
	isOpen     atomic.Bool
	descriptor duplicate
	// These are made only for a batch that needs them. The first then owns the descriptor.
	file  *os.File
	store *file.File
	gds   *gds.File // owns store
}

var openFiles = struct {
	mu  sync.Mutex
	all map[openKey]*openFile
}{all: make(map[openKey]*openFile)}

// ref begins a use, which release ends. The file may not be open yet.
func (c *callersFile) ref() *openFile {
	openFiles.mu.Lock()
	defer openFiles.mu.Unlock()
	o := openFiles.all[c.openKey]
	if o == nil {
		o = &openFile{openKey: c.openKey}
		openFiles.all[c.openKey] = o
	}
	o.users++
	return o
}

// open may wait for a disk.
func (o *openFile) open(c *callersFile) (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.isOpen.Load() {
		o.descriptor, err = c.open()
		o.isOpen.Store(err == nil)
	}
	return err
}

// tryOpen does not wait, and reports whether the file is open.
func (o *openFile) tryOpen(c *callersFile) bool {
	if o.mu.TryLock() {
		defer o.mu.Unlock()
		if !o.isOpen.Load() {
			var err error
			o.descriptor, err = c.duplicate()
			o.isOpen.Store(err == nil)
		}
	}
	return o.isOpen.Load()
}

// openStore is open for a batch that needs more than one plain system call.
func (o *openFile) openStore(c *callersFile) (_ *file.File, err error) {
	if err := o.open(c); err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file == nil {
		o.file = os.NewFile(uintptr(o.descriptor.fd), c.name())
	}
	if o.store == nil {
		o.store, err = file.New(o.file, file.Options{Write: c.writable()})
	}
	return o.store, err
}

// release ends one use. After the last it closes the descriptors, as soon as that would drop no lock.
func (o *openFile) release() error {
	if o.unrefUnlessLast() {
		return nil
	}
	// Closing any descriptor would drop the process's POSIX record locks on the file.
	if o.isOpen.Load() && posixlock.Held(o.descriptor.fd) {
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
	if !last {
		return nil
	}
	return o.close()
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

func (o *openFile) close() error {
	switch {
	case o.gds != nil:
		return errors.Join(o.gds.Close(), o.file.Close())
	case o.store != nil:
		return errors.Join(o.store.Close(), o.file.Close())
	case o.file != nil:
		return o.file.Close()
	case o.isOpen.Load():
		return os.NewSyscallError("close", unix.Close(o.descriptor.fd))
	}
	return nil
}

// deviceSize fails unless the file is a block device or a regular one.
func (c *callersFile) deviceSize() (size int64, err error) {
	o := c.ref()
	device, err := o.openStore(c)
	if err == nil {
		size = device.Size()
	}
	return size, errors.Join(err, o.release())
}
