package copybench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/objectstore"
	"github.com/ferry-xfer/ferry/store/azure"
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
	Config s3.Config // its AWS must be set, unless Azure is
	// Azure, if it is set, makes the bucket a container of Azure.
	Azure *azure.Config

	storage
	bucket  bucket
	prefix  string                // of this run's keys
	regions map[int]*ferry.Region // of every block that may have an object
}

// A bucket is one of S3, or a container of Azure. Only object goes through Ferry.
type bucket interface {
	io.Closer
	object(key string, size int64) (ferry.Store, error)
	// probe removes an object that does not exist.
	probe(ctx context.Context, key string) error
	put(ctx context.Context, key string, buf []byte) error
	get(ctx context.Context, key string) (body io.ReadCloser, size *int64, err error)
	remove(ctx context.Context, key string) error
}

func (o *Objects) profile(c *Config) (profile, error) {
	const warmupRequests = 8 // each may take a long round trip, and cost money
	if o.Azure != nil {
		return storageProfile(c, "AZURE_BLOB", "the container "+o.Bucket, warmupRequests), nil
	}
	return storageProfile(c, "OBJ", "the bucket "+o.Bucket, warmupRequests), nil
}

func (o *Objects) open(ctx context.Context, initiator *node, _ []string) (err error) {
	o.node, o.prefix, o.regions = initiator, freshName()+"/", make(map[int]*ferry.Region)
	if o.Azure != nil {
		o.bucket, err = newAzureContainer(o.Bucket, *o.Azure)
	} else {
		o.bucket, err = newS3Bucket(ctx, o.Bucket, o.Config)
	}
	if err != nil {
		return err
	}
	// Make nothing that cannot be removed. This also finds a missing bucket, and wrong credentials.
	if err := o.bucket.probe(ctx, o.key(0)); err != nil {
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
	err := parallel.Each(context.WithoutCancel(ctx), untimedAtOnce, maps.Keys(o.regions), o.remove)
	if err != nil {
		err = cleanupError{fmt.Errorf("objects may be left under %s in the bucket %s: %w", o.prefix, o.Bucket, err)}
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
		return o.put(ctx, block, content)
	})
}

func (o *Objects) attach(block, size int) error {
	object, err := o.bucket.object(o.key(block), int64(size))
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
	return o.verifyBy(ctx, p, pat, o.get)
}

func (o *Objects) fallback() error { return nil }

func (o *Objects) key(block int) string { return o.prefix + strconv.Itoa(block) }

func (o *Objects) put(ctx context.Context, block int, buf []byte) error {
	return o.bucket.put(ctx, o.key(block), buf)
}

func (o *Objects) get(ctx context.Context, block int, buf []byte) error {
	body, size, err := o.bucket.get(ctx, o.key(block))
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	if size == nil {
		return objectstore.Lacking("Content-Length")
	}
	if *size != int64(len(buf)) {
		return fmt.Errorf("the object %s holds %d bytes, and should hold %d", o.key(block), *size, len(buf))
	}
	_, err = io.ReadFull(body, buf)
	return err
}

func (o *Objects) remove(ctx context.Context, block int) error {
	return o.bucket.remove(ctx, o.key(block))
}

func (o *Objects) baselineFor(shape) baseline {
	name, call := "plain GetObject", o.get
	if o.config.writes() {
		name, call = "plain PutObject", o.put
	}
	if o.Azure != nil {
		name = strings.Replace(name, "Object", "Blob", 1)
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
