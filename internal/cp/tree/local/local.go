// Package local is the tree of a directory on this host. It is what a server offers too, so this is the
// one place that keeps paths from leading out: every name is resolved by an [os.Root].
package local

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// A Tree is a directory. It holds no descriptor between calls, so it needs no closing.
type Tree struct {
	agent  *ferry.Agent
	top    string
	served bool
	syncs  chan struct{} // an item for each that is under way

	mu    sync.Mutex
	swept map[string]bool
}

// New returns the tree at dir, whose regions belong to agent.
func New(agent *ferry.Agent, dir string) *Tree {
	// A link on the way to dir could lie inside it, and be replaced by a copy.
	resolved, _ := filepath.EvalSymlinks(dir)
	return newTree(agent, cmp.Or(resolved, dir), false)
}

func newTree(agent *ferry.Agent, top string, served bool) *Tree {
	return &Tree{agent: agent, top: top, served: served, syncs: make(chan struct{}, maxSyncs), swept: make(map[string]bool)}
}

// ForClient returns the same directory for one client of a server, as a tree that has swept nothing yet.
func (t *Tree) ForClient() tree.Tree { return newTree(t.agent, t.top, true) }

// Via implements [tree.Tree].
func (t *Tree) Via() string { return "file" }

// open returns a root at dir, which may be reached by links that stay in the tree.
func (t *Tree) open(dir string) (*os.Root, error) {
	if err := tree.CheckPath(dir); err != nil {
		return nil, err
	}
	// Going through "." fails on a FIFO, where opening it would wait for a writer.
	top, err := os.OpenRoot(t.top + "/.")
	if err != nil || dir == "." {
		return top, cause(err)
	}
	defer top.Close() //nolint:errcheck // a directory
	root, err := top.OpenRoot(dir + "/.")
	return root, cause(err)
}

// Stat implements [tree.Tree].
func (t *Tree) Stat(_ context.Context, path string, how tree.Lookup) (tree.Info, error) {
	if err := tree.CheckPath(path); err != nil {
		return tree.Info{}, err
	}
	root, err := t.open(".")
	if err != nil {
		return tree.Info{}, err
	}
	defer root.Close() //nolint:errcheck // a directory

	stat := root.Stat
	if how == tree.Itself {
		stat = root.Lstat
	}
	info, err := stat(path)
	if err != nil && how == tree.Follow {
		if blob, ok := t.blob(path); ok {
			info, err = t.statBlob(blob)
		}
	}
	if err != nil {
		return tree.Info{}, cause(err)
	} else if how == tree.Directory && !info.IsDir() {
		return tree.Info{}, syscall.ENOTDIR
	}
	e := describe(root, path, info)
	e.Cached = t.isCached(".", e)
	if info.IsDir() {
		e.Origin = readMark(root, path)
	}
	return tree.Info{Entry: e, Lineage: lineage(t.top+"/"+path, info)}, e.Err
}

func lstat(root *os.Root, path string) tree.Entry {
	info, err := root.Lstat(path)
	if err != nil {
		return tree.Entry{Path: path, Err: cause(err)}
	}
	return describe(root, path, info)
}

func describe(root *os.Root, path string, info fs.FileInfo) tree.Entry {
	e := tree.Entry{Path: path, Mode: info.Mode(), ModTime: info.ModTime()}
	switch {
	case e.IsLink():
		target, err := root.Readlink(path)
		e.Target, e.Err = target, cause(err)
	case e.Mode.IsRegular() && info.Size() > tree.MaxSize:
		e.Err = fmt.Errorf("the file is larger than %d bytes", int64(tree.MaxSize))
	case e.Mode.IsRegular():
		e.Size = info.Size()
	}
	return e
}

// cause drops the system call and its path, which may be a temporary one or one that a client must not see.
func cause(err error) error {
	for {
		switch e := err.(type) { //nolint:errorlint // only the outermost layers
		case *fs.PathError:
			err = e.Err
		case *os.LinkError:
			err = e.Err
		default:
			return err
		}
	}
}

func identify(info fs.FileInfo) uint64 {
	stat := info.Sys().(*syscall.Stat_t)
	return tree.Identify(fmt.Sprint(tree.Kernel(), " ", stat.Dev, " ", stat.Ino))
}

// lineage climbs by "..", which the kernel resolves rightly whatever links the path has.
func lineage(path string, info fs.FileInfo) []uint64 {
	ids := []uint64{identify(info)}
	above := path + "/.."
	if !info.IsDir() {
		above, _ = filepath.Split(path)
	}
	for ; ; above += "/.." {
		info, err := os.Stat(above)
		if err != nil || identify(info) == ids[len(ids)-1] {
			return ids
		}
		ids = append(ids, identify(info))
	}
}
