package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// forReading allows for a file that has become a FIFO or a terminal since it was listed.
const forReading = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

var errChanged = errors.New("the source changed while it was being copied")

// Open implements [tree.Tree].
func (t *Tree) Open(ctx context.Context, batch []tree.Entry) (tree.Finish, error) {
	root, err := t.open(".")
	if err != nil {
		return nil, err
	}
	defer root.Close() //nolint:errcheck // a directory

	descriptors, holes := reservation{budget: reading}, tree.MaxHoles
	files := opener{root: root}
	defer files.leave()
	var regions []tree.Region
	for _, e := range tree.Pending(batch) {
		if !e.Mode.IsRegular() {
			continue
		}
		if !descriptors.grow() {
			e.Err = tree.ErrBusy
			continue
		}
		e.Err = cause(t.openFile(ctx, &files, e, holes))
		if e.Err == nil {
			regions, holes = append(regions, e.Bytes.Region), holes-len(e.Holes)
		}
	}
	return func(context.Context) error {
		for _, region := range regions {
			_ = region.Close() // it was only read
		}
		descriptors.release()
		return nil
	}, nil
}

// An opener stays in the directory of the latest file, which the next is likely to share.
type opener struct {
	root, dir *os.Root // dir is nil if it could not be opened
	dirPath   string
}

func (o *opener) open(file string) (*os.File, error) {
	if dir := path.Dir(file); dir != o.dirPath {
		o.leave()
		o.dir, _ = o.root.OpenRoot(dir + "/.")
		o.dirPath = dir
	}
	if o.dir != nil {
		if f, err := o.dir.OpenFile(path.Base(file), forReading, 0); err == nil {
			return f, nil
		}
	}
	return o.root.OpenFile(file, forReading, 0) // it may be a link that leaves its directory
}

func (o *opener) leave() {
	if o.dir != nil {
		_ = o.dir.Close()
	}
}

func (t *Tree) openFile(ctx context.Context, files *opener, e *tree.Entry, maxHoles int) error {
	if err := tree.CheckPath(e.Path); err != nil {
		return err
	}
	f, err := files.open(e.Path)
	if err != nil {
		if blob, ok := t.blob(e.Path); ok {
			f, err = t.openBlob(blob)
		}
	}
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
	compare := e.Compare
	if err == nil {
		*e = describe(files.root, e.Path, info)
		err = e.Err
	}
	if err == nil {
		tree.AwaitTick(ctx, e.ModTime, coarsestTick)
		err = inspect(f, info, e, maxHoles)
	}
	if err == nil && compare {
		e.Digest, err = tree.Digest(ctx, snapshot{f, *e}, e.Size)
	}
	if err == nil {
		e.Bytes.Region, err = t.agent.Attach(snapshot{f, *e}.store(info))
	}
	if err != nil {
		_ = f.Close()
	}
	return err
}

// inspect finds a file's holes and its version. The version has the time of the inode's last change, since a program
// can write to a file and then put its modification time back.
func inspect(f *os.File, info fs.FileInfo, e *tree.Entry, maxHoles int) error {
	if info.Sys().(*syscall.Stat_t).Blocks*512 < e.Size {
		e.Holes = findHoles(f, e.Size, maxHoles)
		if err := (snapshot{f, *e}).check(); err != nil { // a file that is all hole is never read
			return err
		}
	}
	if e.Size > tree.ResumeAbove {
		var stat unix.Stat_t
		if err := unix.Fstat(int(f.Fd()), &stat); err != nil {
			return err
		}
		e.Version = tree.Fingerprint(fmt.Sprint(filepath.Base(f.Name()), " ", stat.Ino, " ", formatTime(e.ModTime), " ", stat.Ctim))
	}
	return nil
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
	if err := s.check(); err != nil {
		return 0, err
	}
	return n, cause(readErr)
}

func (s snapshot) check() error {
	switch now, err := s.file.Stat(); {
	case err != nil:
		return cause(err)
	case now.Size() < s.was.Size:
		return fmt.Errorf("%w: it was truncated from %d to %d bytes", errChanged, s.was.Size, now.Size())
	case now.Size() > s.was.Size || !now.ModTime().Equal(s.was.ModTime):
		return errChanged
	}
	return nil
}
