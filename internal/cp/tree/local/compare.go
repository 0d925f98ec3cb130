package local

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// Preview implements [tree.Tree].
func (t *Tree) Preview(ctx context.Context, dir string, batch []tree.Entry) error {
	top, err := t.open(dir)
	if err != nil {
		return err
	}
	defer top.Close() //nolint:errcheck // a directory
	for _, e := range tree.Pending(batch) {
		e.Err = cause(preview(ctx, top, *e))
		if errors.Is(e.Err, fs.ErrNotExist) {
			e.Err = nil
		}
	}
	return nil
}

func preview(ctx context.Context, top *os.Root, e tree.Entry) error {
	if err := checkBelow(e.Path); err != nil {
		return err
	}
	parent, err := enter(top, path.Dir(e.Path), findDirectory)
	if err != nil {
		return err
	}
	defer parent.Close() //nolint:errcheck // a directory
	if e.Mode.IsDir() {
		_, err := findDirectory(parent, path.Base(e.Path))
		return err
	}
	return compare(ctx, parent, lstat(parent, path.Base(e.Path)), e)
}

// compare returns nil if a file or a link is to replace old, which may be missing.
func compare(ctx context.Context, dir *os.Root, old, e tree.Entry) error {
	switch {
	case e.IsSpecial() || old.IsSpecial():
		return tree.ErrSpecial
	case errors.Is(old.Err, fs.ErrNotExist):
		return nil
	case old.Err != nil:
		return old.Err
	case old.Mode.IsDir():
		return syscall.EISDIR
	case e.IsLink() && !old.IsLink():
		return errors.New("a symbolic link does not replace a file, which may be the one that it leads to")
	case e.Matches(old) && (e.IsLink() || (!e.Compare && !mayBeRounded(old.ModTime, e.ModTime))):
		return tree.ErrCurrent
	case old.IsLink() || old.Size != e.Size:
		return nil
	}
	return compareFiles(ctx, dir, old, e)
}

// compareFiles is for two of one size. A rounded time does not show that they are the same, since the source could
// have changed within the second.
func compareFiles(ctx context.Context, dir *os.Root, old, e tree.Entry) error {
	f, unreadable := dir.OpenFile(old.Path, forReading, 0)
	recorded := false
	if unreadable == nil {
		defer f.Close() //nolint:errcheck // only read
		if exact, ok := readTime(f, old.ModTime); ok {
			old.ModTime, recorded = exact, true
		}
	}
	switch {
	case !e.Compare && e.Matches(old):
		return tree.ErrCurrent
	case unreadable == nil && (e.Compare || (!recorded && mayBeRounded(old.ModTime, e.ModTime))):
		return e.CompareWith(ctx, f)
	}
	return nil
}
