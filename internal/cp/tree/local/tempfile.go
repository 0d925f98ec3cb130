package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/store/file"
)

// A tempFile is a file that is being written under a temporary name.
type tempFile struct {
	entry     *tree.Entry
	dir       *os.Root
	temporary string
	file      *os.File // holds the lock
	region    *ferry.Region
	resumable *resumable // nil if it is not
}

func newTempFile(ctx context.Context, agent *ferry.Agent, dir *os.Root, e *tree.Entry) (*tempFile, error) {
	f, temporary, err := createLocked(dir)
	if err != nil {
		return nil, err
	}
	d := &tempFile{entry: e, dir: dir, temporary: temporary, file: f}
	// Where there are no locks, a temporary file that was kept could not be told from one that is in use.
	e.Resume = 0
	if e.Version != "" && lock(f, syscall.LOCK_EX) == nil {
		d.resumable, e.Err = resume(ctx, d)
	}
	if e.HasBytes() {
		if len(e.Holes) == 0 {
			reserve(d.file, e.Size)
		}
		d.region, e.Err = attach(agent, d.file, e.Size)
	}
	if e.Err != nil {
		d.finish(false)
		return nil, e.Err
	}
	e.Bytes = tree.Position{Region: d.region}
	return d, nil
}

func attach(agent *ferry.Agent, f *os.File, size int64) (*ferry.Region, error) {
	store, err := file.New(f, file.Options{Write: true, Size: size})
	if err != nil {
		return nil, err
	}
	region, err := agent.Attach(store)
	if err != nil {
		_ = store.Close()
	}
	return region, err
}

// destination describes what has the temporary file's final name now.
func (d *tempFile) destination() tree.Entry { return lstat(d.dir, path.Base(d.entry.Path)) }

// finish gives the file its name. If its entry has an error, it is removed or kept to be resumed. A file that
// replaces another must be synced first, or a crash could lose both.
func (d *tempFile) finish(sync bool) {
	e, kept := d.entry, false
	var err error
	if d.region != nil {
		// From here on no peer can write to it. A network file system reports failed writes only now.
		err = d.region.Close()
	}
	if d.resumable != nil {
		kept, err = d.resumable.end(err)
	}
	e.Err = cmp.Or(e.Err, cause(err))
	if e.Err == nil {
		e.Err = cause(d.commit(sync))
	}
	if e.Err != nil && !kept {
		_ = d.dir.Remove(d.temporary)
	}
	_ = d.file.Close()
}

func (d *tempFile) commit(sync bool) error {
	e := d.entry
	written := e.Resume
	for data := range e.Missing() {
		written = data.End()
	}
	if info, err := d.file.Stat(); err != nil {
		return err
	} else if info.Size() != written {
		return fmt.Errorf("only %d of its %d bytes were written", info.Size(), e.Size)
	}
	if written < e.Size { // it ends in a hole
		if err := d.file.Truncate(e.Size); err != nil {
			return err
		}
	}
	if err := setTime(d.dir, d.temporary, d.file, e); err != nil {
		return err
	}
	if err := warnIfRefused(e, "mode", d.file.Chmod(e.Mode&tree.Permissions)); err != nil {
		return err
	}
	if sync {
		if err := d.file.Sync(); err != nil && !isUnsupported(err) {
			return err
		}
	}
	return d.dir.Rename(d.temporary, path.Base(d.entry.Path))
}

const (
	// attempts bounds the tries at a temporary name, which another copy's sweep can take before it is locked.
	attempts = 8
	// maxSwept bounds the directories that a tree remembers having swept.
	maxSwept = 4096
)

var (
	temporaryPattern = regexp.MustCompile(`^\.ferry-[A-Z2-7]{26}\.part$`)
	errSwept         = errors.New("the temporary file keeps being removed")
)

func isTemporary(name string) bool {
	return temporaryPattern.MatchString(name) || checkpointPattern.MatchString(name)
}

func temporaryName() string { return ".ferry-" + randomWord() + ".part" }

func randomWord() string { return rand.Text()[:26] }

// createLocked makes a temporary file. The lock tells a sweep that it is in use, and dies with the process.
func createLocked(dir *os.Root) (*os.File, string, error) {
	for range attempts {
		name := temporaryName()
		f, err := dir.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, "", err
		}
		if !errors.Is(lock(f, syscall.LOCK_EX), syscall.EWOULDBLOCK) && lstat(dir, name).Err == nil {
			return f, name, nil
		}
		_ = f.Close()
	}
	return nil, "", errSwept
}

func lock(f *os.File, how int) error { return syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB) }

// install makes a link or a directory under a temporary name, and then gives it its own.
func install(dir *os.Root, name string, build func(temporary string) error) error {
	for range attempts {
		temporary := temporaryName()
		if err := build(temporary); err != nil {
			return err
		}
		err := dir.Rename(temporary, name)
		if err != nil {
			_ = dir.RemoveAll(temporary)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errSwept
}

// sweep removes what killed copies have left in a directory, the first time that this tree writes there.
func (t *Tree) sweep(dir *os.Root, path string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.swept[path] {
		return
	} else if len(t.swept) == maxSwept {
		clear(t.swept)
	}
	t.swept[path] = true

	names, _ := readNames(dir, ".")
	for _, name := range names {
		if isTemporary(name) && !awaitsResuming(dir, name) {
			removeIfAbandoned(dir, name)
		}
	}
}

func removeIfAbandoned(dir *os.Root, name string) {
	if lstat(dir, name).Mode.IsRegular() {
		f, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return
		}
		defer f.Close() //nolint:errcheck // only locked
		if lock(f, syscall.LOCK_SH) != nil {
			return
		}
	}
	_ = dir.RemoveAll(name)
}
