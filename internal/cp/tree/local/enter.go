package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// ownerAccess is what a directory has while it is being filled, whatever its mode will be.
const ownerAccess = 0o700

// A step is findDirectory or makeDirectory.
type step func(parent *os.Root, name string) (fs.FileInfo, error)

// enter returns a root at a directory below top. A root would follow a link that stays inside it, but top may be
// only the destination's parent, so this follows none.
func enter(top *os.Root, dir string, reach step) (*os.Root, error) {
	at, err := top.OpenRoot(".")
	if err != nil || dir == "." {
		return at, err
	}
	for name := range strings.SplitSeq(dir, "/") {
		next, err := descend(at, name, reach)
		_ = at.Close()
		if err != nil {
			return nil, err
		}
		at = next
	}
	return at, nil
}

func descend(parent *os.Root, name string, reach step) (*os.Root, error) {
	seen, err := reach(parent, name)
	if err != nil {
		return nil, err
	}
	child, err := parent.OpenRoot(name + "/.")
	if err != nil {
		return nil, err
	}
	if opened, err := child.Stat("."); err != nil || !os.SameFile(seen, opened) {
		_ = child.Close()
		return nil, fmt.Errorf("%q was replaced while it was being opened", name)
	}
	return child, nil
}

func findDirectory(parent *os.Root, name string) (fs.FileInfo, error) {
	info, err := parent.Lstat(name)
	switch {
	case err != nil:
		return nil, err
	case info.Mode().Type() == fs.ModeSymlink:
		return nil, fmt.Errorf("%q is a symbolic link, not a directory", name)
	case !info.IsDir():
		return nil, fmt.Errorf("%q is a file, not a directory", name)
	}
	return info, nil
}

// makeDirectory ensures that name is a directory that its owner can fill.
func makeDirectory(parent *os.Root, name string) (fs.FileInfo, error) {
	info, err := findDirectory(parent, name)
	if errors.Is(err, fs.ErrNotExist) {
		err = parent.Mkdir(name, ownerAccess)
		if err == nil || errors.Is(err, fs.ErrExist) {
			info, err = findDirectory(parent, name)
		}
	}
	if err == nil && info.Mode()&ownerAccess != ownerAccess {
		_ = parent.Chmod(name, info.Mode()|ownerAccess) // if it is someone else's, it may be writable anyway
	}
	return info, err
}

// checkBelow refuses a path that does not name something of the user's below the top.
func checkBelow(path string) error {
	if path == "." {
		return errors.New("the top directory cannot be replaced")
	}
	for name := range strings.SplitSeq(path, "/") {
		if isTemporary(name) {
			return errors.New("the name is one of those kept for temporary files")
		}
	}
	return tree.CheckPath(path)
}
