package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

const (
	// timeAttribute is on a file whose time the file system has rounded or refused. It has the time that the file
	// got, which shows whether it has been written since, and then the source's.
	timeAttribute = "user.ferry.mtime"
	// coarsestTick is FAT's. The finest that is not a nanosecond is that of NTFS and SMB.
	coarsestTick, finestTick = 2 * time.Second, 100
)

// warnIfRefused makes a warning of a file system's refusal to set a mode or a time.
func warnIfRefused(e *tree.Entry, what string, err error) error {
	if !errors.Is(err, fs.ErrPermission) && !isUnsupported(err) {
		return err
	}
	e.Warning = fmt.Errorf("the file system refuses to set its %s: %w", what, cause(err))
	return nil
}

func isUnsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL)
}

// setTime gives f, which is called name in dir, the entry's time.
func setTime(dir *os.Root, name string, f *os.File, e *tree.Entry) error {
	if err := warnIfRefused(e, "time", dir.Chtimes(name, time.Time{}, e.ModTime)); err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil && !info.ModTime().Equal(e.ModTime) {
		// Without it, the next copy compares the contents.
		_ = unix.Fsetxattr(int(f.Fd()), timeAttribute, []byte(formatTime(info.ModTime())+" "+formatTime(e.ModTime)), 0)
	}
	return err
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// mayBeRounded reports whether a file system could have made stored out of exact.
func mayBeRounded(stored, exact time.Time) bool {
	return stored.Nanosecond()%finestTick == 0 && stored.Sub(exact).Abs() < coarsestTick
}

// readTime returns the time of the source that f was copied from, if that is not its own.
func readTime(f *os.File, own time.Time) (exact time.Time, ok bool) {
	value := make([]byte, 2*len(time.RFC3339Nano))
	n, _ := unix.Fgetxattr(int(f.Fd()), timeAttribute, value)
	text, unwritten := strings.CutPrefix(string(value[:max(n, 0)]), formatTime(own)+" ")
	exact, err := time.Parse(time.RFC3339Nano, text)
	return exact, unwritten && err == nil
}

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
