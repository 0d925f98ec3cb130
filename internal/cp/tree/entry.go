package tree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const (
	// MaxPath is the longest path, and the longest target of a link.
	MaxPath = 4096
	// MaxSize is the largest file. It keeps the sum of a batch from overflowing.
	MaxSize = 1 << 53
	// Permissions are the bits of a mode that are copied. Owners are not, so setuid and setgid must not be.
	Permissions = fs.ModePerm | fs.ModeSticky
)

var (
	// ErrCurrent marks an entry that Create has found to be there already.
	ErrCurrent = errors.New("already up to date")
	// ErrBusy marks a file that there was no room to hold open. The first of a batch always has room.
	ErrBusy = errors.New("too many files are open")
	// ErrUnsure marks a file that may be there already. Create needs its Digest to tell.
	ErrUnsure = errors.New("its content could not be compared")
	// ErrInterrupted marks a file that a later copy may finish, so that Finish keeps what has been written.
	ErrInterrupted = errors.New("the copy was interrupted")
	// ErrSpecial marks what has no content to copy.
	ErrSpecial = errors.New("it is a device, a FIFO or a socket")
)

// An Entry is a file, a directory or a symbolic link.
type Entry struct {
	Path    string // any bytes, with slashes between the names; "." is the top
	Mode    fs.FileMode
	Size    int64 // of a file
	ModTime time.Time
	Target  string // of a link
	// Origin marks a directory that a copy has made and not finished. It is a hash of where that copy is from.
	// In a bucket it stays, and is a hash of the source's name.
	Origin string
	// Cached marks a link that leads to a blob of a Hugging Face cache.
	Cached bool

	// Compare has Open find a file's Digest, and Create go by that and not by its time.
	Compare bool
	Digest  string
	// Holes are found by Open, in order. They are not written, unless Create clears them.
	Holes []Range

	// Version is set by Open on a file above [ResumeAbove], if the tree can tell it from the file's other versions.
	Version string
	// Verify is set by Open in a tree that has checksums. It reads back from a copy what could not be checked on the way.
	Verify func(ctx context.Context, copied io.ReaderAt, size int64) error
	// Resume is how many bytes of that version Create has kept from an earlier copy.
	Resume int64
	// Completed is set by Create if it can keep this copy too. It is told how many of the first bytes are written.
	Completed func(ctx context.Context, n int64) error
	// Saved is how many more bytes Finish has kept, in a tree that needs no telling. Such a tree sets Resume only then.
	Saved int64

	Bytes Position
	Err   error
	// Warning says why an entry that is in place lacks its mode or time.
	Warning error
}

// IsLink reports whether e is a symbolic link.
func (e Entry) IsLink() bool { return e.Mode.Type() == fs.ModeSymlink }

// IsSpecial reports whether e is none of the three kinds that can be copied.
func (e Entry) IsSpecial() bool { return !e.Mode.IsRegular() && !e.Mode.IsDir() && !e.IsLink() }

// HasBytes reports whether e is a file with bytes to move.
func (e Entry) HasBytes() bool { return e.Err == nil && e.Mode.IsRegular() && e.Size > 0 }

// Matches reports whether the two can be taken to have the same content.
func (e Entry) Matches(other Entry) bool {
	if e.IsLink() {
		return other.IsLink() && e.Target == other.Target
	}
	return e.Mode.Type() == other.Mode.Type() && e.Size == other.Size && e.ModTime.Equal(other.ModTime)
}

// CompareWith returns [ErrCurrent] if old has e's bytes, and nil if it has others or cannot be read.
func (e Entry) CompareWith(ctx context.Context, old io.ReaderAt) error {
	if e.Digest == "" {
		return ErrUnsure
	}
	if digest, _ := Digest(ctx, old, e.Size); digest == e.Digest {
		return ErrCurrent
	}
	return ctx.Err()
}

// Pending yields the entries of a batch that have not failed.
func Pending(batch []Entry) iter.Seq2[int, *Entry] {
	return func(yield func(int, *Entry) bool) {
		for i := range batch {
			if batch[i].Err == nil && !yield(i, &batch[i]) {
				return
			}
		}
	}
}

// CheckPath refuses all but the plainest spelling of a path that stays in its tree. Unlike
// [fs.ValidPath], it does not ask for UTF-8.
func CheckPath(p string) error {
	switch {
	case len(p) > MaxPath:
		return fmt.Errorf("the path is longer than %d bytes", MaxPath)
	case p != "" && !filepath.IsLocal(p):
		return errors.New("the path leads outside the directory")
	case p != path.Clean(p) || strings.Contains(p, "\x00"):
		return errors.New(`the path has a NUL, or a name that is empty, "." or ".."`)
	}
	return nil
}
