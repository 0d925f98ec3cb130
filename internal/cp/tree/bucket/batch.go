package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/store"
)

// requestsAtOnce is for each batch. No request takes many objects.
const requestsAtOnce = 16

// Open implements [tree.Tree].
func (t *Tree) Open(ctx context.Context, batch []tree.Entry) (tree.Finish, error) {
	return t.eachWithRegions(ctx, batch, func(ctx context.Context, e *tree.Entry) error {
		if e.Mode.IsDir() {
			*e = t.directory(ctx, e.Path)
			return e.Err
		}
		return t.open(ctx, e)
	})
}

// versioned is what the [store.Object] of an [object] also implements.
type versioned interface {
	store.Verifier
	ETag() string
}

func (t *Tree) open(ctx context.Context, e *tree.Entry) error {
	key, compare := e.Path, e.Compare
	object, metadata, err := t.service.open(ctx, key)
	if err != nil {
		return err
	}
	*e = describe(key, object.Size(), e.ModTime, metadata)
	if e.Err != nil {
		return e.Err
	}
	inner := object.Capabilities().Object.(versioned)
	e.Verify = inner.Verify
	if e.Size > tree.ResumeAbove && inner.ETag() != "" {
		e.Version = tree.Fingerprint(inner.ETag())
	}
	tree.AwaitTick(ctx, e.ModTime, time.Second)
	if compare {
		defer context.AfterFunc(ctx, func() { _ = object.Close() })()
		e.Digest, err = tree.Digest(ctx, object, e.Size)
		if err != nil {
			return err
		}
	}
	return t.attach(e, object)
}

// Create implements [tree.Tree]. An object appears as soon as its bytes are whole, without waiting for Finish.
func (t *Tree) Create(ctx context.Context, dir string, batch []tree.Entry) (tree.Finish, error) {
	release, err := t.eachWithRegions(ctx, batch, func(ctx context.Context, e *tree.Entry) error {
		// The marker of a directory can wait for SetDirAttributes.
		key := keyOf(dir, *e)
		if err := t.checkParents(ctx, key); err != nil || (e.Mode.IsDir() && e.Origin == "") {
			return err
		}
		return t.create(ctx, key, e)
	})
	if err != nil {
		return nil, err
	}
	var resumable []*tree.Entry
	for _, e := range tree.Pending(batch) {
		if e.Version != "" {
			t.service.beginResumable(ctx, keyOf(dir, *e), *e)
			resumable = append(resumable, e)
		}
	}
	return func(ctx context.Context) error {
		err := release(ctx)
		for _, e := range resumable {
			t.service.endResumable(ctx, keyOf(dir, *e), e)
		}
		return err
	}, nil
}

// Preview implements [tree.Tree].
func (t *Tree) Preview(ctx context.Context, dir string, batch []tree.Entry) error {
	return t.each(ctx, batch, func(ctx context.Context, e *tree.Entry) error {
		key := keyOf(dir, *e)
		if err := t.checkParents(ctx, key); err != nil || e.Mode.IsDir() {
			return err
		}
		_, err := t.compare(ctx, key, e)
		return err
	})
}

// checkParents refuses a bad key, and one below an object, which a store that keeps real directories would drop for it.
func (t *Tree) checkParents(ctx context.Context, key string) error {
	if err := t.service.checkKey(key); err != nil {
		return err
	}
	for dir := path.Dir(key); dir != "."; dir = path.Dir(dir) {
		check, _ := t.parentChecks.LoadOrStore(dir, sync.OnceValue(func() error {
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
			t.parentChecks.Delete(dir) // a later attempt may get a response
			return err
		}
	}
	return nil
}

// SetDirAttributes implements [tree.Tree].
func (t *Tree) SetDirAttributes(ctx context.Context, dir string, batch []tree.Entry) error {
	return t.each(ctx, batch, func(ctx context.Context, e *tree.Entry) error {
		if err := t.create(ctx, keyOf(dir, *e), e); !errors.Is(err, tree.ErrCurrent) {
			return err
		}
		return nil
	})
}

// compare returns the metadata to write for an entry, unless the object is up to date.
func (t *Tree) compare(ctx context.Context, key string, e *tree.Entry) (map[string]string, error) {
	if err := t.service.checkKey(key); err != nil {
		return nil, err
	}
	e.Holes = nil
	old, err := t.head(ctx, key)
	e.Origin = cmp.Or(e.Origin, old.Origin)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, ferry.ErrDenied): // we may still have the right to PUT
	case err != nil:
		return nil, err
	case (e.Mode^old.Mode)&(fs.ModeType|tree.Permissions) != 0 || e.Size != old.Size || e.Origin != old.Origin:
	case e.Compare && e.Mode.IsRegular():
		object, err := t.service.object(key, old.Size, nil)
		if err != nil {
			return nil, err
		}
		defer context.AfterFunc(ctx, func() { _ = object.Close() })()
		if err := e.CompareWith(ctx, object); err != nil {
			return nil, err
		}
	case e.Matches(old):
		return nil, tree.ErrCurrent
	}
	return metadataOf(*e)
}

func (t *Tree) create(ctx context.Context, key string, e *tree.Entry) error {
	metadata, err := t.compare(ctx, key, e)
	if err != nil {
		return err
	}
	if !e.HasBytes() {
		return t.service.putEmpty(ctx, key, metadata)
	}
	object, err := t.service.object(key, e.Size, metadata)
	if err != nil {
		return err
	}
	return t.attach(e, object)
}

func (t *Tree) attach(e *tree.Entry, object object) (err error) {
	region, err := t.agent.Attach(object)
	if err != nil {
		_ = object.Close()
		return err
	}
	e.Bytes.Region = region
	return nil
}

// eachWithRegions is each for work that leaves regions to be closed.
func (t *Tree) eachWithRegions(ctx context.Context, batch []tree.Entry, do func(context.Context, *tree.Entry) error) (tree.Finish, error) {
	finish := func(context.Context) error {
		for _, e := range batch {
			if e.Bytes.Region != nil {
				_ = e.Bytes.Region.Close() // an object has nothing left to flush
			}
		}
		return nil
	}
	if err := t.each(ctx, batch, do); err != nil {
		return nil, errors.Join(err, finish(ctx))
	}
	return finish, nil
}

// each calls do for the entries that have not failed, several at once. It stops if the store does not respond.
func (t *Tree) each(ctx context.Context, batch []tree.Entry, do func(context.Context, *tree.Entry) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, e := range tree.Pending(batch) {
		group.Go(func() error {
			e.Err = do(ctx, e)
			if hasNoResponse(e.Err) || t.streak.Record(IsTransient(e.Err)) {
				return e.Err
			}
			return nil
		})
	}
	return group.Wait()
}
