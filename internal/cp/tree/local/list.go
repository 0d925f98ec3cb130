package local

import (
	"context"
	"iter"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// List implements [tree.Tree]. Names come in order, and a directory before what it holds.
func (t *Tree) List(_ context.Context, dir string, deep bool) iter.Seq2[tree.Entry, error] {
	return func(yield func(tree.Entry, error) bool) {
		root, err := t.open(dir)
		if err != nil {
			yield(tree.Entry{Path: ".", Err: err}, nil)
			return
		}
		defer root.Close() //nolint:errcheck // a directory
		walk(root, ".", deep, func(e tree.Entry, err error) bool {
			e.Cached = t.isCached(dir, e)
			return yield(e, err)
		})
	}
}

func walk(root *os.Root, dir string, deep bool, yield func(tree.Entry, error) bool) (more bool) {
	names, err := readNames(root, dir)
	if err != nil {
		return yield(tree.Entry{Path: dir, Err: err}, nil)
	}
	slices.Sort(names)
	for _, name := range slices.DeleteFunc(names, isTemporary) {
		e := lstat(root, path.Join(dir, name))
		if err := tree.CheckPath(e.Path); err != nil {
			e = tree.Entry{Path: dir, Err: err}
		}
		if !yield(e, nil) || (deep && e.Mode.IsDir() && !walk(root, e.Path, deep, yield)) {
			return false
		}
	}
	return true
}

func openDirectory(root *os.Root, dir string) (*os.File, error) {
	return root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
}

func readNames(root *os.Root, dir string) ([]string, error) {
	f, err := openDirectory(root, dir)
	if err != nil {
		return nil, cause(err)
	}
	defer f.Close() //nolint:errcheck // a directory
	names, err := f.Readdirnames(0)
	return names, cause(err)
}
