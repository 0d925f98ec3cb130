package bucket

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// List implements [tree.Tree].
func (t *Tree) List(ctx context.Context, dir string, deep bool) iter.Seq2[tree.Entry, error] {
	return func(yield func(tree.Entry, error) bool) {
		l := listing{prefix: prefix(dir), directories: make(map[string]bool)}
		for page, err := range t.service.list(ctx, l.prefix, deep, nil) {
			entries := l.entriesOf(page)
			if err == nil {
				err = t.each(ctx, entries, func(ctx context.Context, e *tree.Entry) error {
					if deep && (e.Mode.IsDir() || e.Size > 0) { // only an empty object can be a link
						return nil
					}
					return t.fillIn(ctx, l.prefix, e)
				})
			}
			if err != nil {
				yield(tree.Entry{}, err)
				return
			}
			for _, e := range entries {
				if !yield(e, nil) {
					return
				}
			}
		}
	}
}

// fillIn finds what a listing leaves out.
func (t *Tree) fillIn(ctx context.Context, prefix string, e *tree.Entry) (err error) {
	var found tree.Entry
	if e.Mode.IsDir() {
		found = t.directory(ctx, prefix+e.Path)
	} else {
		found, err = t.head(ctx, prefix+e.Path)
	}
	found.Path = e.Path
	*e = found
	return cmp.Or(err, e.Err)
}

// A listing turns keys into entries. It does not count on their order from one page to the next, which stores differ in.
type listing struct {
	prefix      string
	directories map[string]bool // that have been yielded
}

func (l *listing) entriesOf(objects []properties) (entries []tree.Entry) {
	slices.SortFunc(objects, func(a, b properties) int { return strings.Compare(a.key, b.key) })
	for _, object := range objects {
		key, inside := strings.CutPrefix(object.key, l.prefix)
		if inside && key == "" {
			continue // the marker of the directory itself
		}
		name, isMarker := strings.CutSuffix(key, "/")
		if !inside || name == "." || tree.CheckPath(name) != nil {
			entries = append(entries, tree.Entry{Path: key, Err: errors.New(`the key is not a path: it has a name that is empty, "." or "..", or a NUL`)})
			continue
		}
		if isMarker && object.size > 0 {
			entries = append(entries, tree.Entry{Path: key, Err: errors.New("the key ends in a slash, so its bytes cannot be a file")})
		}
		for i := range len(key) {
			if key[i] == '/' && !l.directories[key[:i]] {
				l.directories[key[:i]] = true
				entries = append(entries, unmarked(key[:i]))
			}
		}
		if !isMarker {
			entries = append(entries, describe(key, object.size, uploadTime(object.uploaded), nil))
		}
	}
	return entries
}
