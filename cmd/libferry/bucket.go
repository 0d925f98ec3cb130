package main

// #include "exports.h"
import "C"

import (
	"context"
	"io"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/azure"
	"github.com/ferry-xfer/ferry/store/s3"
)

// A bucket is one of S3, or a container of Azure.
type bucket struct {
	io.Closer
	// open finds the object's size if it is given -1.
	open func(ctx context.Context, key string, size int64) (ferry.Store, error)
}

func (*bucket) typeName() string { return "bucket" }

// bucketConfig also brings the environment up to date, for the AWS SDK.
func bucketConfig(given *C.const_bucket_options) s3.Config {
	opts := options(given)
	refreshEnvironment()
	return s3.Config{
		Endpoint: C.GoString(opts.endpoint), PartSize: int64(opts.part_size), Concurrency: int(opts.concurrency),
		VirtualHosts: opts.virtual_hosts != 0, Checksums: opts.checksums != 0,
	}
}

//export ferry_bucket_new
func ferry_bucket_new(name *C.const_char, given *C.const_bucket_options, out *C.ferry_bucket) C.ferry_status {
	return call(func() error {
		nonNull(out, "bucket")
		b, err := s3.NewBucket(context.Background(), text(name, "name"), bucketConfig(given))
		if err != nil {
			return err
		}
		return newHandle(out, &bucket{b, func(ctx context.Context, key string, size int64) (ferry.Store, error) {
			if size == -1 {
				return b.Open(ctx, key)
			}
			return b.Object(key, size)
		}})
	})
}

//export ferry_azure_container_new
func ferry_azure_container_new(name *C.const_char, given *C.const_azure_options, out *C.ferry_bucket) C.ferry_status {
	return call(func() error {
		nonNull(out, "bucket")
		opts := options(given)
		refreshEnvironment()
		c, err := azure.NewContainer(text(name, "name"), azure.Config{
			ConnectionString: C.GoString(opts.connection_string), AccountURL: C.GoString(opts.account_url), CABundle: C.GoString(opts.ca_bundle),
			PartSize: int64(opts.part_size), Concurrency: int(opts.concurrency), NoChecksums: opts.no_checksums != 0,
		})
		if err != nil {
			return err
		}
		return newHandle(out, &bucket{c, func(ctx context.Context, key string, size int64) (ferry.Store, error) {
			if size == -1 {
				return c.Open(ctx, key)
			}
			return c.Blob(key, size)
		}})
	})
}

//export ferry_open_object
func ferry_open_object(handle C.ferry_agent, in C.ferry_bucket, name *C.const_char, size C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, b, key := lookUp[*agent](handle), lookUp[*bucket](in), text(name, "key")
		return begin(out, func(ctx context.Context) (object, error) {
			o, err := b.open(ctx, key, int64(size))
			if err != nil {
				return nil, err
			}
			return attach(a, o)
		})
	})
}
