package copybench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/store/s3"
)

// lastUpload is how long an upload that was cut off after its last byte is
// given to complete, so that it does not appear after its removal.
const lastUpload = 500 * time.Millisecond

// Objects is the back end in which each block is an object, since a write
// replaces a whole one. They are made as they are needed, and again for each
// block size.
type Objects struct {
	Bucket string
	Config s3.Config // its AWS must be set

	storage
	bucket  *s3.Bucket
	plain   plainBucket
	regions map[int]*ferry.Region // of every block that may have an object
}

func (o *Objects) profile(c *Config) (profile, error) {
	const warmupRequests = 8 // each may take a long round trip, and cost money
	return storageProfile(c, "OBJ", "the bucket "+o.Bucket, warmupRequests), nil
}

func (o *Objects) open(ctx context.Context, initiator *node, _ []string) (err error) {
	o.node, o.regions = initiator, make(map[int]*ferry.Region)
	o.bucket, err = s3.NewBucket(ctx, o.Bucket, o.Config)
	if err != nil {
		return err
	}
	o.plain = newPlainBucket(o.Bucket, *o.Config.AWS, o.bucket.Client().Options())
	// Make nothing that cannot be removed. This also finds a missing bucket, and wrong credentials. Ferry's
	// client does it, and so learns the bucket's region for both.
	first := o.plain
	first.client = o.bucket.Client()
	if err := first.remove(ctx, 0); err != nil {
		return fmt.Errorf("the bucket %q cannot be used: %w", o.Bucket, err)
	}
	return nil
}

func (o *Objects) close(ctx context.Context) error {
	if o.bucket == nil {
		return nil
	}
	if ctx.Err() != nil {
		time.Sleep(lastUpload)
	}
	err := parallel.Each(context.WithoutCancel(ctx), untimedAtOnce, maps.Keys(o.regions), o.plain.remove)
	if err != nil {
		err = cleanupError{fmt.Errorf("objects may be left under %s in the bucket %s: %w", o.plain.prefix, o.Bucket, err)}
	}
	return errors.Join(err, o.bucket.Close())
}

func (o *Objects) lists(ctx context.Context, p plan) ([]ferry.List, error) {
	if err := o.provide(ctx, p); err != nil {
		return nil, err
	}
	lists := make([]ferry.List, p.Distinct)
	for request := range lists {
		var objects []ferry.List
		for _, block := range o.blocks(p, request) {
			objects = append(objects, o.regions[block].All())
		}
		lists[request] = ferry.Concat(objects...)
	}
	return lists, nil
}

// provide attaches the objects that the plan is the first to use, and uploads them if it reads.
func (o *Objects) provide(ctx context.Context, p plan) error {
	size := p.Shape.Block
	var fresh []int
	for request := range p.Distinct {
		for _, block := range o.blocks(p, request) {
			if region := o.regions[block]; region != nil && region.Size() == int64(size) {
				continue
			}
			if err := o.attach(block, size); err != nil {
				return err
			}
			fresh = append(fresh, block)
		}
	}
	if o.config.writes() {
		return nil
	}
	return parallel.Each(ctx, untimedAtOnce, slices.Values(fresh), func(ctx context.Context, block int) error {
		content := make([]byte, size)
		initialPattern.Fill(content, block*size)
		return o.plain.put(ctx, block, content)
	})
}

func (o *Objects) attach(block, size int) error {
	object, err := o.bucket.Object(*o.plain.key(block), int64(size))
	if err != nil {
		return err
	}
	region, err := attach(o.agent, object)
	if err != nil {
		return err
	}
	if earlier := o.regions[block]; earlier != nil {
		err = earlier.Close()
	}
	o.regions[block] = region
	return err
}

func (o *Objects) verify(ctx context.Context, p plan, pat bench.Pattern) error {
	return o.verifyBy(ctx, p, pat, o.plain.get)
}

func (o *Objects) fallback() error { return nil }
