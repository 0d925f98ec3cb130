package bucket

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

const (
	modeField   = "ferry-mode"
	timeField   = "ferry-mtime"
	targetField = "ferry-link"
	originField = "ferry-origin"

	stickyBit = 0o1000
	// S3 takes 2 KB of metadata.
	maxTarget = 1900
)

// prefix returns what the keys in a directory start with, which is also the key of its marker.
func prefix(dir string) string {
	if dir == "." {
		return ""
	}
	return dir + "/"
}

func keyOf(dir string, e tree.Entry) string {
	if e.Mode.IsDir() {
		return prefix(dir) + prefix(e.Path)
	}
	return prefix(dir) + e.Path
}

// metadataOf escapes names, since they travel as HTTP headers.
func metadataOf(e tree.Entry) (map[string]string, error) {
	mode := e.Mode.Perm()
	if e.Mode&fs.ModeSticky != 0 {
		mode |= stickyBit
	}
	metadata := map[string]string{modeField: fmt.Sprintf("%04o", uint32(mode)), timeField: e.ModTime.UTC().Format(time.RFC3339Nano)}
	if e.IsLink() {
		metadata[targetField] = url.QueryEscape(e.Target)
	} else if e.Origin != "" {
		metadata[originField] = url.QueryEscape(e.Origin)
	}
	if len(metadata[targetField]) > maxTarget {
		return nil, fmt.Errorf("a bucket cannot hold a link whose target takes more than %d bytes", maxTarget)
	}
	return metadata, nil
}

// uploadTime takes an object that a store gives no time for to be new, so that it never matches an earlier copy.
func uploadTime(given *time.Time) time.Time {
	if given == nil {
		return time.Now()
	}
	return given.Truncate(time.Second) // a listing is finer than a HEAD
}

// describe uses only what the store itself knows if another program has written the object.
func describe(key string, size int64, uploaded time.Time, metadata map[string]string) tree.Entry {
	e := tree.Entry{Path: key, Mode: 0o644, Size: size, ModTime: uploaded}
	if strings.HasSuffix(key, "/") {
		e.Mode, e.Size = fs.ModeDir|0o755, 0
		e.Origin, _ = url.QueryUnescape(metadata[originField])
	} else if escaped, isLink := metadata[targetField]; isLink && size == 0 {
		e.Target, _ = url.QueryUnescape(escaped)
		if e.Target == "" {
			return tree.Entry{Path: key, Err: errors.New("the object is a link, and its target is damaged")}
		}
		e.Mode, e.Cached = fs.ModeSymlink|fs.ModePerm, tree.LeadsToBlob(path.Dir(key), e.Target)
	}
	if mode, err := strconv.ParseUint(metadata[modeField], 8, 12); err == nil {
		e.Mode = e.Mode.Type() | fs.FileMode(mode).Perm()
		if mode&stickyBit != 0 {
			e.Mode |= fs.ModeSticky
		}
	}
	if modified, err := time.Parse(time.RFC3339Nano, metadata[timeField]); err == nil {
		e.ModTime = modified
	}
	if size < 0 || size > tree.MaxSize || max(len(e.Target), len(e.Origin)) > tree.MaxPath {
		return tree.Entry{Path: key, Err: errors.New("the object's size or metadata is out of range")}
	}
	return e
}

// unmarked describes a directory that is only the start of some keys.
func unmarked(dir string) tree.Entry {
	return tree.Entry{Path: dir, Mode: fs.ModeDir | 0o755, ModTime: time.Now()}
}
