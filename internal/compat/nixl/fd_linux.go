package nixl

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	directFlag = unix.O_DIRECT
	// atHandleFID is AT_HANDLE_FID, with which overlayfs gives handles too, on recent kernels.
	atHandleFID = 0x200
)

// identify looks at a path or, if that is empty, at the descriptor.
func identify(fd int, path string) (id identity, isRegular bool, err error) {
	var stat unix.Statx_t
	if err := unix.Statx(fd, path, unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_BTIME, &stat); err != nil {
		return id, false, err
	}
	id.device, id.inode = unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino
	handle, _, err := unix.NameToHandleAt(fd, path, unix.AT_EMPTY_PATH)
	if err != nil {
		handle, _, err = unix.NameToHandleAt(fd, path, unix.AT_EMPTY_PATH|atHandleFID)
	}
	if err == nil {
		id.generation = string(handle.Bytes()) // which includes the inode's generation
	} else if stat.Mask&unix.STATX_BTIME != 0 {
		id.generation = fmt.Sprint(stat.Btime)
	}
	return id, stat.Mode&unix.S_IFMT == unix.S_IFREG, nil
}
