package local

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"syscall"
)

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
