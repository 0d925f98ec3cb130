package bucket

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

// List implements [tree.Tree].
func (t *Tree) List(ctx context.Context, dir string, deep bool) iter.Seq2[tree.Entry, error] {
	return func(yield func(tree.Entry, error) bool) {
		// XML cannot carry every character that a key can have.
		input := &awss3.ListObjectsV2Input{Bucket: &t.name, Prefix: aws.String(prefix(dir)), EncodingType: types.EncodingTypeUrl}
		if !deep {
			input.Delimiter = aws.String("/")
		}
		l := listing{prefix: prefix(dir)}
		for pages := awss3.NewListObjectsV2Paginator(t.Client(), input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			var entries []tree.Entry
			if err == nil {
				entries = l.entriesOf(page)
			}
			if err == nil {
				err = t.each(ctx, entries, func(ctx context.Context, e *tree.Entry) error {
					if deep && (e.Mode.IsDir() || e.Size > 0) { // only an empty object can be a link
						return nil
					}
					return t.fillIn(ctx, l.prefix, e)
				})
			}
			if err != nil {
				yield(tree.Entry{}, s3error.Explain(err))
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

// A listing turns keys into entries. Keys that share a directory come together, so the latest key is
// all that it takes to know which directories are new.
type listing struct {
	prefix, latest string
}

func (l *listing) entriesOf(page *awss3.ListObjectsV2Output) (entries []tree.Entry) {
	objects := page.Contents
	for _, common := range page.CommonPrefixes {
		objects = append(objects, types.Object{Key: common.Prefix})
	}
	for i, object := range objects {
		if decoded, err := url.QueryUnescape(aws.ToString(object.Key)); err == nil && page.EncodingType == types.EncodingTypeUrl {
			objects[i].Key = &decoded
		}
	}
	slices.SortFunc(objects, func(a, b types.Object) int { return strings.Compare(aws.ToString(a.Key), aws.ToString(b.Key)) })

	for _, object := range objects {
		key, inside := strings.CutPrefix(aws.ToString(object.Key), l.prefix)
		if inside && key == "" {
			continue // the marker of the directory itself
		}
		name, isMarker := strings.CutSuffix(key, "/")
		if !inside || name == "." || tree.CheckPath(name) != nil {
			entries = append(entries, tree.Entry{Path: key, Err: errors.New(`the key is not a path: it has a name that is empty, "." or "..", or a NUL`)})
			continue
		}
		if isMarker && aws.ToInt64(object.Size) > 0 {
			entries = append(entries, tree.Entry{Path: key, Err: errors.New("the key ends in a slash, so its bytes cannot be a file")})
		}
		for i := range len(key) {
			if key[i] == '/' && !strings.HasPrefix(l.latest, key[:i+1]) {
				entries = append(entries, unmarked(key[:i]))
			}
		}
		l.latest = key
		if !isMarker {
			entries = append(entries, describe(key, aws.ToInt64(object.Size), uploadTime(object.LastModified), nil))
		}
	}
	return entries
}
