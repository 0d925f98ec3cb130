//go:build !linux

package nixl

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const directFlag = 0

func identify(fd int, _ string) (id identity, mount int32, isRegular bool, err error) {
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return identity{inode{uint64(stat.Dev), stat.Ino}, fmt.Sprint(stat.Gen)}, 0, stat.Mode&unix.S_IFMT == unix.S_IFREG, err
}

func inodeOf(fd int) (inode, error) {
	id, _, _, err := identify(fd, "")
	return id.inode, err
}

func hasHandle(int, int32, string) bool { return false }

// A pathReader knows no paths.
type pathReader struct{}

func (*pathReader) pathOf(int) string { return "" }

func (*pathReader) close() {}
