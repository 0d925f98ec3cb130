package local

import (
	"context"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// SetDirAttributes implements [tree.Tree].
func (t *Tree) SetDirAttributes(_ context.Context, dir string, batch []tree.Entry) error {
	top, err := t.open(dir)
	if err != nil {
		return err
	}
	defer top.Close() //nolint:errcheck // a directory
	for _, e := range tree.Pending(batch) {
		e.Err = cause(setDirAttributes(top, e))
	}
	return nil
}

func setDirAttributes(top *os.Root, e *tree.Entry) error {
	if err := checkBelow(e.Path); err != nil {
		return err
	}
	parent, err := enter(top, path.Dir(e.Path), makeDirectory)
	if err != nil {
		return err
	}
	defer parent.Close() //nolint:errcheck // a directory
	name := path.Base(e.Path)
	info, err := makeDirectory(parent, name)
	if err != nil {
		return err
	}
	if e.Origin == "" {
		removeMark(parent, name)
	}
	if err := warnIfRefused(e, "time", parent.Chtimes(name, time.Time{}, e.ModTime)); err != nil {
		return err
	}
	// Setgid comes from the destination, where it keeps a shared directory in its group.
	return warnIfRefused(e, "mode", parent.Chmod(name, e.Mode&tree.Permissions|info.Mode()&fs.ModeSetgid))
}
