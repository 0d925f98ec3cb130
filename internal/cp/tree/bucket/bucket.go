// Package bucket is the tree of an S3 bucket. A directory is a prefix, and what a key and a length cannot
// say is kept in metadata.
package bucket

import (
	"context"
	"errors"
	"io/fs"
	"mime"
	"path"
	"sync"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/store/s3"
)

// A Tree is a bucket.
type Tree struct {
	*s3.Bucket
	name         string
	agent        *ferry.Agent
	parentChecks sync.Map // from a directory to the one check that it is not an object

	streak tree.Streak

	journals sync.Map // from a key that is being uploaded to its journal
	swept    sync.Once
}

// New returns a bucket at the endpoint, and with the credentials, that the SDK's configuration gives.
func New(ctx context.Context, agent *ferry.Agent, name string) (*Tree, error) {
	usual, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, err
	}
	t := &Tree{name: name, agent: agent}
	usual.APIOptions = append(usual.APIOptions, t.addReplay)
	t.Bucket, err = s3.NewBucket(ctx, name, s3.Config{AWS: &usual})
	return t, err
}

// Via implements [tree.Tree].
func (t *Tree) Via() string { return "s3" }

// Stat implements [tree.Tree]. It follows no link, and prefers an object to a prefix of the same name.
func (t *Tree) Stat(ctx context.Context, p string, how tree.Lookup) (tree.Info, error) {
	if err := checkKey(p); err != nil {
		return tree.Info{}, err
	}
	info := tree.Info{Lineage: t.lineage(p)}
	objectErr := error(syscall.ENOENT)
	if p != "." {
		info.Entry, objectErr = t.head(ctx, p)
		if objectErr == nil && how != tree.Directory {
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
	input := &awss3.ListObjectsV2Input{Bucket: &t.name, Prefix: &prefix, MaxKeys: aws.Int32(1), EncodingType: "url"}
	for pages := awss3.NewListObjectsV2Paginator(t.Client(), input); pages.HasMorePages(); {
		if page, err := pages.NextPage(ctx); err != nil || len(page.Contents) > 0 {
			return err == nil, s3error.Explain(err)
		}
	}
	return false, nil
}

func (t *Tree) lineage(p string) (ids []uint64) {
	for ; ; p = path.Dir(p) {
		ids = append(ids, tree.Identify("s3://"+t.name+"/"+p))
		if p == "." {
			return ids
		}
	}
}

func (t *Tree) head(ctx context.Context, key string) (tree.Entry, error) {
	object, err := t.Client().HeadObject(ctx, &awss3.HeadObjectInput{Bucket: &t.name, Key: &key})
	if err != nil {
		return tree.Entry{}, explainHead(err)
	}
	if kind, repeated, _ := mime.ParseMediaType(aws.ToString(object.ContentType)); kind == markerType && len(repeated) > 0 {
		object.Metadata = repeated
	}
	e := describe(key, aws.ToInt64(object.ContentLength), uploadTime(object.LastModified), object.Metadata)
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
