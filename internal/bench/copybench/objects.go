package copybench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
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

// A plainBucket reaches one run's objects without Ferry, on the SDK's default client.
type plainBucket struct {
	client *awss3.Client
	name   *string
	prefix string
}

// newPlainBucket takes from Ferry's client only how to address the store.
func newPlainBucket(name string, config aws.Config, ferrys awss3.Options) plainBucket {
	client := awss3.NewFromConfig(config, func(o *awss3.Options) {
		o.BaseEndpoint, o.UsePathStyle, o.EndpointResolverV2 = ferrys.BaseEndpoint, ferrys.UsePathStyle, ferrys.EndpointResolverV2
		o.DisableLogOutputChecksumValidationSkipped = true
	})
	return plainBucket{client, &name, freshName() + "/"}
}

func (b plainBucket) key(block int) *string { return new(b.prefix + strconv.Itoa(block)) }

func (b plainBucket) put(ctx context.Context, block int, buf []byte) error {
	_, err := b.client.PutObject(ctx, &awss3.PutObjectInput{Bucket: b.name, Key: b.key(block), Body: bytes.NewReader(buf)})
	return err
}

func (b plainBucket) get(ctx context.Context, block int, buf []byte) error {
	object, err := b.client.GetObject(ctx, &awss3.GetObjectInput{Bucket: b.name, Key: b.key(block)})
	if err != nil {
		return err
	}
	defer func() { _ = object.Body.Close() }()
	if object.ContentLength == nil {
		return s3error.Lacks("Content-Length")
	}
	if size := *object.ContentLength; size != int64(len(buf)) {
		return fmt.Errorf("the object %s holds %d bytes, and should hold %d", *b.key(block), size, len(buf))
	}
	_, err = io.ReadFull(object.Body, buf)
	return err
}

func (b plainBucket) remove(ctx context.Context, block int) error {
	_, err := b.client.DeleteObject(ctx, &awss3.DeleteObjectInput{Bucket: b.name, Key: b.key(block)})
	return err
}

func (o *Objects) baselineFor(shape) baseline {
	name, call := "plain GetObject", o.plain.get
	if o.config.writes() {
		name, call = "plain PutObject", o.plain.put
	}
	return baseline{name: name, run: func(ctx context.Context, t baselineRound) (cost, error) {
		if err := o.provide(ctx, t.plan); err != nil {
			return cost{}, err
		}
		l := load{count: t.count, threads: int(o.config.Threads), depth: 1, splitEvery: 1}
		for request := range t.Distinct {
			local, remote := t.blocks(o.config.initiatorSide(), request), t.blocks(o.config.targetSide(), request)
			l.requests = append(l.requests, plainCalls(func(ctx context.Context) (err error) {
				for i := 0; i < len(local) && err == nil; i++ {
					err = call(ctx, remote[i], t.Shape.blockOf(o.pools[0].Bytes(), local[i]))
				}
				return err
			}))
		}
		l.allocate()
		runtime.GC()
		err := l.run(ctx)
		return costOfEach(t.count, l.wall, l.cpu), err
	}}
}

// plainCalls is a request that does all its work in Start.
type plainCalls func(context.Context) error

func (c plainCalls) Start(ctx context.Context, _ ferry.CopyOptions) error { return c(ctx) }
func (plainCalls) Wait() error                                            { return nil }
func (plainCalls) Stats() ferry.Stats                                     { return ferry.Stats{} }
