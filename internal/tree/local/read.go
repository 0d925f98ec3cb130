package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/tree"
)

var errChanged = errors.New("the source changed while it was being copied")

// Open implements [tree.Tree].
func (t *Tree) Open(_ context.Context, batch []tree.Entry) (tree.Finish, error) {
	root, err := t.open(".")
	if err != nil {
		return nil, err
	}
	defer root.Close() //nolint:errcheck // a directory

	room := claim{budget: reading}
	var regions []*ferry.Region
	for _, e := range tree.Pending(batch) {
		if !e.Mode.IsRegular() {
			continue
		}
		if !room.grow() {
			e.Err = tree.ErrBusy
		} else if e.Err = cause(t.openFile(root, e)); e.Err == nil {
			regions = append(regions, e.Bytes.Region)
		}
	}
	return func(context.Context) error {
		for _, region := range regions {
			_ = region.Close() // it was only read
		}
		room.release()
		return nil
	}, nil
}

func (t *Tree) openFile(root *os.Root, e *tree.Entry) error {
	if err := tree.CheckPath(e.Path); err != nil {
		return err
	}
	// It may have become a FIFO or a terminal since it was listed.
	f, err := root.OpenFile(e.Path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err == nil && info.Size() == 0 {
		if n, _ := f.ReadAt(make([]byte, 1), 0); n > 0 {
			err = errors.New("it has bytes although its size is 0, as files of /proc do")
		}
	}
	if err == nil {
		*e = describe(root, e.Path, info)
		err = e.Err
	}
	if err == nil {
		e.Bytes.Region, err = t.agent.Attach(snapshot{f, *e})
	}
	if err != nil {
		_ = f.Close()
	}
	return err
}

// A snapshot is a store that reads a file as it was when it was opened, or fails. It checks after every
// read, since a check after the copy would come too late for an object, which is by then in place.
type snapshot struct {
	file *os.File
	was  tree.Entry
}

func (s snapshot) Size() int64  { return s.was.Size }
func (s snapshot) Close() error { return s.file.Close() }

func (s snapshot) ReadAt(p []byte, off int64) (int, error) {
	n, readErr := s.file.ReadAt(p, off)
	switch now, err := s.file.Stat(); {
	case err != nil:
		return 0, cause(err)
	case now.Size() < s.was.Size:
		return 0, fmt.Errorf("%w: it was truncated from %d to %d bytes", errChanged, s.was.Size, now.Size())
	case now.Size() > s.was.Size || !now.ModTime().Equal(s.was.ModTime):
		return 0, errChanged
	}
	return n, cause(readErr)
}
