package local

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// A directory's origin is kept out of sight in an extended attribute, or in a link where the file system
// has none. Where it has neither, copies must still work, so these report no errors.
const (
	markAttribute = "user.ferry.origin"
	markLink      = "/.ferry-origin"
)

func writeMark(root *os.Root, dir, origin string) {
	if lacksAttributes(root, dir, func(fd int) error { return unix.Fsetxattr(fd, markAttribute, []byte(origin), 0) }) {
		_ = root.Symlink(origin, dir+markLink)
	}
}

func readMark(root *os.Root, dir string) (origin string) {
	read := func(fd int) error {
		value := make([]byte, tree.MaxPath)
		n, err := unix.Fgetxattr(fd, markAttribute, value)
		origin = string(value[:max(n, 0)])
		return err
	}
	if lacksAttributes(root, dir, read) {
		origin, _ = root.Readlink(dir + markLink)
	}
	return origin
}

func removeMark(root *os.Root, dir string) {
	if lacksAttributes(root, dir, func(fd int) error { return unix.Fremovexattr(fd, markAttribute) }) {
		_ = root.Remove(dir + markLink)
	}
}

func lacksAttributes(root *os.Root, dir string, try func(fd int) error) bool {
	f, err := openDirectory(root, dir)
	if err != nil {
		return false
	}
	defer f.Close() //nolint:errcheck // a directory
	return errors.Is(try(int(f.Fd())), errors.ErrUnsupported)
}
