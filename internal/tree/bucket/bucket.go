// Package bucket is the tree of an S3 bucket. A directory is a prefix, and what a key and a length cannot
// say is kept in metadata.
package bucket

import (
	"context"
	"errors"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"sync"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/s3error"
	"github.com/ferry-xfer/ferry/internal/tree"
	"github.com/ferry-xfer/ferry/store/s3"
)

// A Tree is a bucket.
type Tree struct {
	*s3.Bucket
	name  string
	agent *ferry.Agent
	ways  sync.Map // from a directory to the one check that it is no object
}

// answerTimeout keeps a store that never answers from hanging a command.
const answerTimeout = 30 * time.Second

// New returns a bucket at the endpoint, and with the credentials, that the SDK's configuration gives.
func New(ctx context.Context, agent *ferry.Agent, name string) (*Tree, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = answerTimeout })
	usual, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client))
	if err != nil {
		return nil, err
	}
	b, err := s3.NewBucket(ctx, name, s3.Config{AWS: &usual})
	return &Tree{Bucket: b, name: name, agent: agent}, err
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
		if info.Entry, objectErr = t.head(ctx, p); objectErr == nil && how != tree.Directory {
			return info, nil
		} else if isUnanswered(objectErr) {
			return info, objectErr
		}
	}
	// The answer to a HEAD has no body, so it is also from this that we learn of a missing bucket or a bad key.
	page, err := t.Client().ListObjectsV2(ctx, &awss3.ListObjectsV2Input{
		Bucket: &t.name, Prefix: aws.String(prefix(p)), MaxKeys: aws.Int32(1), EncodingType: "url",
	})
	switch {
	case err != nil:
		return info, s3error.Explain(err)
	case p == "." || len(page.Contents) > 0:
		info.Entry = t.directory(ctx, p)
		return info, info.Err
	case objectErr == nil:
		return info, syscall.ENOTDIR
	}
	return info, objectErr
}

func (t *Tree) lineage(p string) (ids []uint64) {
	for ; ; p = path.Dir(p) {
		if ids = append(ids, tree.Identify("s3://"+t.name+"/"+p)); p == "." {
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
	e := describe(key, aws.ToInt64(object.ContentLength), aws.ToTime(object.LastModified), object.Metadata)
	return e, e.Err
}

// directory describes a prefix, which need not have a marker.
func (t *Tree) directory(ctx context.Context, p string) tree.Entry {
	if p != "." {
		if e, err := t.head(ctx, prefix(p)); !errors.Is(err, fs.ErrNotExist) {
			e.Path, e.Err = p, err
			return e
		}
	}
	return unmarked(p)
}
