package local

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

const (
	// syncsAtOnce lets a journal commit serve many files of a batch.
	syncsAtOnce = 32
	// maxSyncs is for all of a tree's batches. Each sync takes a thread, and a process that is refused one dies.
	maxSyncs = tree.MinBatches * syncsAtOnce
)

// A creation is what one call to Create holds until it is finished.
type creation struct {
	tree        *Tree
	top         *os.Root
	topPath     string
	descriptors reservation
	files       []*tempFile

	dir     *os.Root // of the latest entry, which the next is likely to share
	dirPath string
	kept    []*os.Root // those that have temporary files in them
}

// Create implements [tree.Tree].
func (t *Tree) Create(ctx context.Context, dir string, batch []tree.Entry) (tree.Finish, error) {
	top, err := t.open(dir)
	if err != nil {
		return nil, err
	}
	defer top.Close() //nolint:errcheck // a directory

	c := &creation{tree: t, top: top, topPath: dir, descriptors: reservation{budget: writing}}
	defer c.leave()
	for _, e := range tree.Pending(batch) {
		e.Err = cause(c.create(ctx, e))
	}
	return c.finish, nil
}

func (c *creation) create(ctx context.Context, e *tree.Entry) error {
	if err := checkBelow(e.Path); err != nil {
		return err
	}
	if err := c.moveTo(path.Dir(e.Path)); err != nil {
		return err
	}
	name := path.Base(e.Path)
	old := lstat(c.dir, name)
	if e.Mode.IsDir() {
		return c.createDirectory(name, e.Origin, !errors.Is(old.Err, fs.ErrNotExist))
	}
	switch err := compare(ctx, c.dir, old, *e); {
	case errors.Is(err, tree.ErrCurrent) && !e.IsLink():
		return cmp.Or(c.keep(old, e), err)
	case err != nil:
		return err
	case e.IsLink():
		if err := c.tree.checkLink(path.Join(c.topPath, c.dirPath), e.Target); err != nil {
			return err
		}
		return install(c.dir, name, func(temporary string) error { return c.dir.Symlink(e.Target, temporary) })
	case !c.descriptors.grow():
		return tree.ErrBusy
	}
	d, err := newTempFile(ctx, c.tree.agent, c.dir, e)
	if err == nil {
		c.files = append(c.files, d)
	}
	return err
}

func (c *creation) createDirectory(name, origin string, exists bool) error {
	if origin != "" && !exists {
		// It must never be seen without its mark, or a second copy would copy into it.
		err := install(c.dir, name, func(temporary string) error {
			defer writeMark(c.dir, temporary, origin)
			return c.dir.Mkdir(temporary, ownerAccess)
		})
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	_, err := makeDirectory(c.dir, name)
	return err
}

// keep is for a file whose content is there already.
func (c *creation) keep(old tree.Entry, e *tree.Entry) error {
	if e.Compare && !e.Matches(old) {
		f, err := c.dir.OpenFile(old.Path, forReading, 0)
		if err != nil {
			return err
		}
		defer f.Close() //nolint:errcheck // nothing was written
		if err := setTime(c.dir, old.Path, f, e); err != nil {
			return err
		}
	}
	if (old.Mode^e.Mode)&tree.Permissions == 0 {
		return nil
	}
	return warnIfRefused(e, "mode", c.dir.Chmod(old.Path, e.Mode&tree.Permissions))
}

func (c *creation) moveTo(dir string) (err error) {
	if c.dir != nil && c.dirPath == dir {
		return nil
	}
	c.leave()
	c.dir, err = enter(c.top, dir, makeDirectory)
	if err == nil {
		c.dirPath = dir
		c.tree.sweep(c.dir, path.Join(c.topPath, dir))
	}
	return err
}

func (c *creation) leave() {
	if n := len(c.files); n > 0 && c.files[n-1].dir == c.dir {
		c.kept = append(c.kept, c.dir)
	} else if c.dir != nil {
		_ = c.dir.Close()
	}
	c.dir = nil
}

func (c *creation) finish(context.Context) error {
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	for _, d := range c.files {
		if d.entry.Err == nil && d.destination().Err == nil {
			c.tree.syncs <- struct{}{}
			syncs.Go(func() error {
				d.finish(true)
				<-c.tree.syncs
				return nil
			})
		} else {
			d.finish(false)
		}
	}
	_ = syncs.Wait()
	for _, dir := range c.kept {
		_ = dir.Close()
	}
	c.descriptors.release()
	return nil
}
