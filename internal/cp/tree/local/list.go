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
	for some := range slices.Chunk(slices.DeleteFunc(names, isTemporary), tree.MaxBatch) {
		for _, e := range lstatAll(root, dir, some) {
			if err := tree.CheckPath(e.Path); err != nil {
				e = tree.Entry{Path: dir, Err: err}
			}
			if !yield(e, nil) || (deep && e.Mode.IsDir() && !walk(root, e.Path, deep, yield)) {
				return false
			}
		}
	}
	return true
}

// lstatAll goes down to dir once, since a root opens and closes each directory on a path.
func lstatAll(root *os.Root, dir string, names []string) []tree.Entry {
	parent, err := root.OpenRoot(dir + "/.")
	if err == nil {
		defer parent.Close() //nolint:errcheck // a directory
	}
	entries := make([]tree.Entry, len(names))
	for i, name := range names {
		entries[i].Err = cause(err)
		if err == nil {
			entries[i] = lstat(parent, name)
		}
		entries[i].Path = path.Join(dir, name)
	}
	return entries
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
