package copybench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"runtime"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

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
	return baseline{name: name, run: func(ctx context.Context, t baselineRound) (float64, error) {
		if err := o.provide(ctx, t.plan); err != nil {
			return 0, err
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
		return float64(l.wall) / float64(t.count), err
	}}
}

// plainCalls is a request that does all its work in Start.
type plainCalls func(context.Context) error

func (c plainCalls) Start(ctx context.Context, _ ferry.CopyOptions) error { return c(ctx) }
func (plainCalls) Wait() error                                            { return nil }
func (plainCalls) Stats() ferry.Stats                                     { return ferry.Stats{} }
