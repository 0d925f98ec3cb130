package safetensors

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/store/azure"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/s3"
)

// A directory holds a checkpoint's files. Names in it have slashes, and no "..".
type directory interface {
	// locate returns a name's path or URL.
	locate(name string) string
	open(ctx context.Context, name string) (ferry.Store, error)
	list(ctx context.Context) ([]string, error)
}

var urlParts = regexp.MustCompile(`(?s)^([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)/?(.*)`)

// openDirectory returns a location's directory, and its name in that, which is empty if it is the directory itself.
func (c *Checkpoint) openDirectory(ctx context.Context, location string, cfg s3.Config) (_ directory, name string, err error) {
	parts := urlParts.FindStringSubmatch(location)
	if parts == nil {
		return openLocal(location)
	}
	scheme, bucket, key := parts[1], parts[2], parts[3]
	isAzure := strings.EqualFold(scheme, "az")
	if (!isAzure && !strings.EqualFold(scheme, "s3")) || bucket == "" || strings.ContainsAny(bucket, "@:") || (isAzure && strings.Contains(key, "sig=")) {
		// The URL may have a password or a SAS token in it.
		return nil, "", errs.New(errs.ErrRange, "a checkpoint is at a path, s3://BUCKET/KEY or az://CONTAINER/BLOB, and this %s:// URL is none of them", scheme)
	}
	switch {
	case strings.HasSuffix(key, fileSuffix) || strings.HasSuffix(key, ".json"):
		key, name = path.Split(key)
	case key != "" && !strings.HasSuffix(key, "/"):
		key += "/"
	}
	if isAzure {
		container, err := azure.NewContainer(bucket, azure.Config{PartSize: cfg.PartSize, Concurrency: cfg.Concurrency, StallTimeout: cfg.StallTimeout})
		if err != nil {
			return nil, "", err
		}
		c.bucket = container
		return blobPrefix{container, bucket, key}, name, nil
	}
	opened, err := s3.NewBucket(ctx, bucket, cfg)
	if err != nil {
		return nil, "", err
	}
	c.bucket = opened
	return prefix{opened, bucket, key}, name, nil
}

// A local is a directory of this host.
type local struct {
	path string
	// given is the name that the caller spelled out, whose link may lead anywhere.
	given string
}

func openLocal(location string) (_ directory, name string, _ error) {
	info, err := os.Stat(location)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", inFile(location, errs.New(errs.ErrNotFound, "%w", errors.Unwrap(err)))
	} else if err != nil {
		return nil, "", inFile(location, errors.Unwrap(err))
	}
	if info.IsDir() {
		return local{path: strings.TrimSuffix(location, "/") + "/"}, "", nil
	}
	dir, name := filepath.Split(location)
	return local{dir, name}, name, nil
}

// locate does not clean the path, in which ".." may follow a link.
func (d local) locate(name string) string { return d.path + name }

func (d local) open(_ context.Context, name string) (ferry.Store, error) {
	if name != d.given {
		if err := d.checkInside(name); err != nil {
			return nil, inFile(d.locate(name), err)
		}
	}
	return file.Open(d.locate(name), file.Options{})
}

// snapshotOf matches a directory in a Hugging Face cache. The submatch is its repository.
var snapshotOf = regexp.MustCompile(`^(.*)/snapshots/[^/]+(/|$)`)

// checkInside refuses a link that leads out of the directory, or else a checkpoint from a stranger could have any other on this host published.
// The files of a Hugging Face cache lead to their repository's blobs, or on to those that all repositories share.
func (d local) checkInside(name string) error {
	top, err := resolve(d.path + ".")
	if err != nil {
		return err
	}
	target, err := resolve(d.locate(name))
	if err != nil {
		return nil //nolint:nilerr // opening it says why
	}
	allowed := []string{top}
	if match := snapshotOf.FindStringSubmatch(top); match != nil {
		allowed = append(allowed, match[1]+"/blobs", path.Dir(match[1])+"/blobs")
	}
	for _, dir := range allowed {
		if below, err := filepath.Rel(dir, target); err == nil && filepath.IsLocal(below) {
			return nil
		}
	}
	return errs.New(errs.ErrDenied, "it leads out of the checkpoint's directory, to %q, which only the links of a Hugging Face cache may", target)
}

// resolve returns an absolute path with no links.
func resolve(name string) (string, error) {
	if !filepath.IsAbs(name) {
		here, err := os.Getwd()
		if err != nil {
			return "", err
		}
		name = here + "/" + name
	}
	return filepath.EvalSymlinks(name)
}

func (d local) list(context.Context) (names []string, _ error) {
	entries, err := os.ReadDir(cmp.Or(d.path, "."))
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

var errManyObjects = errs.New(errs.ErrLimit, "it has more than %d objects: name the index or the file", 2*maxFiles)

// A prefix is a directory in a bucket.
type prefix struct {
	bucket     *s3.Bucket
	bucketName string
	key        string // empty, or ends in a slash
}

func (p prefix) locate(name string) string { return "s3://" + p.bucketName + "/" + p.key + name }

func (p prefix) open(ctx context.Context, name string) (ferry.Store, error) {
	return p.bucket.Open(ctx, p.key+name)
}

func (p prefix) list(ctx context.Context) (names []string, _ error) {
	input := &sdk.ListObjectsV2Input{Bucket: &p.bucketName, Prefix: &p.key, Delimiter: new("/")}
	for pages := sdk.NewListObjectsV2Paginator(p.bucket.Client(), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, s3error.Explain(err)
		}
		for _, object := range page.Contents {
			if object.Key != nil {
				names = append(names, strings.TrimPrefix(*object.Key, p.key))
			}
		}
		if len(names) > 2*maxFiles {
			return nil, errManyObjects
		}
	}
	return names, nil
}
