package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"mime"
	"path"
	"sync"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/s3error"
	"github.com/ferry-xfer/ferry/internal/tree"
	"github.com/ferry-xfer/ferry/store/s3"
)

// requestsAtOnce is for each batch. S3 has no request that takes many objects.
const requestsAtOnce = 16

// Open implements [tree.Tree].
func (t *Tree) Open(ctx context.Context, batch []tree.Entry) (tree.Finish, error) {
	return hold(ctx, batch, func(ctx context.Context, e *tree.Entry) error {
		if e.Mode.IsDir() {
			*e = t.directory(ctx, e.Path)
			return e.Err
		}
		object, err := t.Bucket.Open(ctx, e.Path)
		if err != nil {
			return err
		}
		*e = describe(e.Path, object.Size(), e.ModTime, object.Metadata())
		return cmp.Or(e.Err, t.attach(e, object))
	})
}

// Create implements [tree.Tree]. An object appears as soon as its bytes are whole, without waiting for Finish.
func (t *Tree) Create(ctx context.Context, dir string, batch []tree.Entry) (tree.Finish, error) {
	return hold(ctx, batch, func(ctx context.Context, e *tree.Entry) error {
		key := keyOf(dir, *e)
		if err := checkKey(key); err != nil {
			return err
		}
		// The marker of a directory can wait until it is settled.
		if err := t.checkWay(ctx, key); err != nil || (e.Mode.IsDir() && e.Origin == "") {
			return err
		}
		return t.create(ctx, key, e)
	})
}

// checkWay refuses a key below an object, which a store that keeps real directories would drop for it.
func (t *Tree) checkWay(ctx context.Context, key string) error {
	for dir := path.Dir(key); dir != "."; dir = path.Dir(dir) {
		check, _ := t.ways.LoadOrStore(dir, sync.OnceValue(func() error {
			switch e, err := t.head(ctx, dir); {
			case err == nil && (e.Size > 0 || e.IsLink()): // an empty one may be how the store shows a directory
				return fmt.Errorf("%q is an object, not a directory", dir)
			case errors.Is(err, fs.ErrNotExist) || errors.Is(err, ferry.ErrDenied): // we may have no right above our prefix
				return nil
			default:
				return err
			}
		}))
		if err := check.(func() error)(); err != nil {
			return err
		}
	}
	return nil
}

// Settle implements [tree.Tree].
func (t *Tree) Settle(ctx context.Context, dir string, batch []tree.Entry) error {
	return each(ctx, batch, func(ctx context.Context, e *tree.Entry) error {
		if err := t.create(ctx, keyOf(dir, *e), e); !errors.Is(err, tree.ErrCurrent) {
			return err
		}
		return nil
	})
}

func (t *Tree) create(ctx context.Context, key string, e *tree.Entry) error {
	metadata, err := metadataOf(*e)
	if err = cmp.Or(checkKey(key), err); err != nil {
		return err
	}
	switch old, err := t.head(ctx, key); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && e.Matches(old) && (e.Mode^old.Mode)&tree.Permissions == 0 && e.Origin == old.Origin:
		return tree.ErrCurrent
	case !e.HasBytes():
		empty := &awss3.PutObjectInput{Bucket: &t.name, Key: &key, Metadata: metadata}
		if e.Mode.IsDir() {
			empty.ContentType = new(mime.FormatMediaType(markerType, metadata))
		}
		_, err := t.Client().PutObject(ctx, empty)
		return s3error.Explain(err)
	}
	object, err := t.Object(key, e.Size)
	if err != nil {
		return err
	}
	object.SetMetadata(metadata)
	return t.attach(e, object)
}

func (t *Tree) attach(e *tree.Entry, object *s3.Object) (err error) {
	if e.Bytes.Region, err = t.agent.Attach(object); err != nil {
		_ = object.Close()
	}
	return err
}

// hold is each for work that leaves regions to be closed.
func hold(ctx context.Context, batch []tree.Entry, do func(context.Context, *tree.Entry) error) (tree.Finish, error) {
	finish := func(context.Context) error {
		for _, e := range batch {
			if e.Bytes.Region != nil {
				_ = e.Bytes.Region.Close() // an object has nothing left to flush
			}
		}
		return nil
	}
	if err := each(ctx, batch, do); err != nil {
		return nil, errors.Join(err, finish(ctx))
	}
	return finish, nil
}

// each works on the entries that have not failed, several at once, for as long as the store answers.
func each(ctx context.Context, batch []tree.Entry, do func(context.Context, *tree.Entry) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, e := range tree.Pending(batch) {
		group.Go(func() error {
			if e.Err = do(ctx, e); isUnanswered(e.Err) {
				return e.Err
			}
			return nil
		})
	}
	return group.Wait()
}
