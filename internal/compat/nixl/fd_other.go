//go:build !linux

package nixl

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const directFlag = 0

func identify(fd int, _ string) (id identity, isRegular bool, err error) {
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return identity{uint64(stat.Dev), stat.Ino, fmt.Sprint(stat.Gen)}, stat.Mode&unix.S_IFMT == unix.S_IFREG, err
}
