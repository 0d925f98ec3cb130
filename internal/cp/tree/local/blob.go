package local

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// This file is the one way out of a tree. A link of a Hugging Face cache may be followed to read its blob.

// blob returns the absolute path of the file that a link of a cache leads to. That file may be missing.
func (t *Tree) blob(link string) (blob string, ok bool) {
	dir, _, err := t.locate(path.Dir(link))
	if err != nil {
		return "", false
	}
	blob = path.Join(dir, path.Base(link))
	for range 2 {
		target, err := os.Readlink(blob)
		if err != nil || !tree.LeadsToBlob(path.Dir(blob), target) {
			return "", false
		}
		blob = path.Join(path.Dir(blob), target)
		if resolved, err := filepath.EvalSymlinks(path.Dir(blob)); err == nil && resolved != path.Dir(blob) {
			return "", false
		}
		if info, err := os.Lstat(blob); err != nil || info.Mode().Type() != fs.ModeSymlink {
			return blob, errors.Is(err, fs.ErrNotExist) || (err == nil && info.Mode().IsRegular())
		}
	}
	return "", false
}

// openBlob follows no link on the way, since a client may have made one after the path was checked.
func (t *Tree) openBlob(blob string) (*os.File, error) {
	above, err := t.absolute()
	if err != nil {
		return nil, err
	}
	for above != "/" && !strings.HasPrefix(blob, above+"/") {
		above = path.Dir(above)
	}
	root, err := os.OpenRoot(above)
	if err != nil {
		return nil, err
	}
	defer root.Close() //nolint:errcheck // a directory
	dir, err := enter(root, path.Dir(path.Join(".", strings.TrimPrefix(blob, above))), findDirectory)
	if err != nil {
		return nil, err
	}
	defer dir.Close() //nolint:errcheck // a directory
	return dir.OpenFile(path.Base(blob), forReading, 0)
}

func (t *Tree) statBlob(blob string) (fs.FileInfo, error) {
	f, err := t.openBlob(blob)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only looked at
	return f.Stat()
}

// isCached takes an entry whose path starts from dir.
func (t *Tree) isCached(dir string, e tree.Entry) (cached bool) {
	if tree.MayLeadToBlob(e.Target) {
		_, cached = t.blob(path.Join(dir, e.Path))
	}
	return cached
}

// checkLink keeps a client from making a link by which it could read any blob that it can name.
func (t *Tree) checkLink(dir, target string) error {
	if !t.served || !tree.MayLeadToBlob(target) {
		return nil
	}
	_, below, err := t.locate(dir)
	if err == nil && !filepath.IsLocal(path.Join(below, target)) {
		err = errors.New("a server does not make a link to a Hugging Face blob outside its directory")
	}
	return err
}

// locate returns where a directory of the tree really is, from the top of the file system and of the tree.
func (t *Tree) locate(dir string) (absolute, below string, err error) {
	root, err := t.open(dir)
	if err != nil {
		return "", "", err
	}
	_ = root.Close()
	top, err := t.absolute()
	if err != nil {
		return "", "", err
	}
	absolute, err = filepath.EvalSymlinks(top + "/" + dir)
	if err != nil {
		return "", "", err
	}
	below, err = filepath.Rel(top, absolute)
	if err != nil {
		return "", "", err
	}
	return absolute, below, tree.CheckPath(below) // a link on the way may have been replaced since it was opened
}

// absolute returns the path of the top, with no link in it.
func (t *Tree) absolute() (string, error) {
	if filepath.IsAbs(t.top) {
		return t.top, nil
	}
	working, err := syscall.Getwd() // os.Getwd may return a path with links
	return filepath.Join(working, t.top), err
}
