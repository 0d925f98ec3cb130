// Package bucket is the tree of an S3 bucket or an Azure container. A directory is a prefix, and what a key and a
// length cannot say is kept in metadata.
package bucket

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"sync"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// A Tree is a bucket.
type Tree struct {
	service      service
	via, url     string
	agent        *ferry.Agent
	parentChecks sync.Map // from a directory to the one check that it is not an object

	streak tree.Streak
}

// Close closes the bucket's connections.
func (t *Tree) Close() error { return t.service.Close() }

// Via implements [tree.Tree].
func (t *Tree) Via() string { return t.via }

// Stat implements [tree.Tree]. It follows no link, and prefers an object to a prefix of the same name.
func (t *Tree) Stat(ctx context.Context, p string, how tree.Lookup) (tree.Info, error) {
	info := tree.Info{Lineage: t.lineage(p)}
	objectErr := error(syscall.ENOENT)
	if p != "." {
		if err := t.service.checkKey(p); err != nil {
			return tree.Info{}, err
		}
		info.Entry, objectErr = t.head(ctx, p)
		if objectErr == nil && (how != tree.Directory || info.Mode.IsDir()) {
			return info, nil
		} else if hasNoResponse(objectErr) {
			return info, objectErr
		}
	}
	// The response to a HEAD has no body, so it is also from this that we learn of a missing bucket or a bad key.
	switch found, err := t.hasKeys(ctx, prefix(p)); {
	case err != nil:
		return info, err
	case p == "." || found:
		info.Entry = t.directory(ctx, p)
		return info, info.Err
	case objectErr == nil:
		return info, syscall.ENOTDIR
	}
	return info, objectErr
}

// hasKeys goes on past an empty page, which S3 gives where many keys have been deleted.
func (t *Tree) hasKeys(ctx context.Context, prefix string) (bool, error) {
	for page, err := range t.service.list(ctx, prefix, true, new(int32(1))) {
		if err != nil || len(page) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

func (t *Tree) lineage(p string) (ids []uint64) {
	for ; ; p = path.Dir(p) {
		ids = append(ids, tree.Identify(t.url+p))
		if p == "." {
			return ids
		}
	}
}

func (t *Tree) head(ctx context.Context, key string) (tree.Entry, error) {
	object, err := t.service.head(ctx, key)
	if err != nil {
		return tree.Entry{}, err
	}
	e := describe(object.key, object.size, uploadTime(object.uploaded), object.metadata)
	return e, e.Err
}

// directory describes a prefix, which need not have a marker.
func (t *Tree) directory(ctx context.Context, p string) tree.Entry {
	if p != "." {
		if e, err := t.head(ctx, prefix(p)); !errors.Is(err, fs.ErrNotExist) {
			e.Path, e.Mode, e.Err = p, e.Mode|fs.ModeDir, err
			return e
		}
	}
	return unmarked(p)
}
