package nixl

import (
	"fmt"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The system calls here are made by hand where x/sys would allocate for them.

const (
	directFlag = unix.O_DIRECT
	// atHandleFID is AT_HANDLE_FID, with which overlayfs gives handles too, on recent kernels.
	atHandleFID = 0x200
)

var emptyPath byte

// statx never asks a server.
func statx(fd int, path *byte, stat *unix.Statx_t) error {
	const flags, mask = unix.AT_EMPTY_PATH | unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE | unix.STATX_INO | unix.STATX_BTIME
	if _, _, errno := unix.Syscall6(unix.SYS_STATX, uintptr(fd), uintptr(unsafe.Pointer(path)), flags, mask, uintptr(unsafe.Pointer(stat)), 0); errno != 0 {
		return errno
	}
	return nil
}

func inodeIn(stat *unix.Statx_t) inode {
	return inode{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
}

func inodeOf(fd int) (inode, error) {
	var stat unix.Statx_t
	err := statx(fd, &emptyPath, &stat)
	return inodeIn(&stat), err
}

// A fileHandle is the kernel's struct file_handle. It names a file within its file system, by inode and generation.
type fileHandle struct {
	size  uint32
	_     int32
	bytes [128]byte // MAX_HANDLE_SZ
}

// read returns no bytes if the file system gives no handles.
func (h *fileHandle) read(fd int, path *byte) (handle []byte, mount int32) {
	for _, flags := range [...]uintptr{unix.AT_EMPTY_PATH, unix.AT_EMPTY_PATH | atHandleFID} {
		h.size = uint32(len(h.bytes))
		_, _, errno := unix.Syscall6(unix.SYS_NAME_TO_HANDLE_AT, uintptr(fd), uintptr(unsafe.Pointer(path)),
			uintptr(unsafe.Pointer(h)), uintptr(unsafe.Pointer(&mount)), flags, 0)
		if errno == 0 {
			return h.bytes[:h.size], mount
		}
	}
	return nil, 0
}

func hasHandle(fd int, mount int32, handle string) bool {
	var h fileHandle
	has, in := h.read(fd, &emptyPath)
	return in == mount && string(has) == handle
}

// identify looks at a path or, if that is empty, at the descriptor.
func identify(fd int, path string) (id identity, mount int32, isRegular bool, err error) {
	name := &emptyPath
	if path != "" {
		name = &append([]byte(path), 0)[0]
	}
	var stat unix.Statx_t
	if err := statx(fd, name, &stat); err != nil {
		return id, 0, false, err
	}
	var h fileHandle
	handle, mount := h.read(fd, name)
	id = identity{inodeIn(&stat), string(handle)}
	if handle == nil && stat.Mask&unix.STATX_BTIME != 0 {
		id.generation = fmt.Sprint(stat.Btime)
	}
	return id, mount, stat.Mode&unix.S_IFMT == unix.S_IFREG, nil
}

// A pathReader keeps /proc/self/fd open, since finding it is a third of the time of reading a link there. The zero value
// is ready, and must be closed.
type pathReader struct {
	mu             sync.Mutex
	opened, closed bool
	directory      int
	path           [unix.PathMax]byte
}

// pathOf returns a descriptor's path, or nothing.
func (r *pathReader) pathOf(fd int) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ""
	}
	if !r.opened {
		var err error
		r.directory, err = unix.Open("/proc/self/fd", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		r.opened = err == nil
	}
	var n int
	var err error
	if r.opened {
		n, err = unix.Readlinkat(r.directory, strconv.Itoa(fd), r.path[:])
	} else { // the process may have no descriptor to spare
		n, err = unix.Readlink("/proc/self/fd/"+strconv.Itoa(fd), r.path[:])
	}
	if err != nil {
		return ""
	}
	return string(r.path[:n])
}

func (r *pathReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.opened {
		_ = unix.Close(r.directory) // nothing was written
	}
	r.opened, r.closed = false, true
}
