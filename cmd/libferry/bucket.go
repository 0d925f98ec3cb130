package main

// #include "exports.h"
import "C"

import (
	"context"

	"github.com/ferry-xfer/ferry/store/s3"
)

type bucket struct{ *s3.Bucket }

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
		return newHandle(out, &bucket{b})
	})
}

//export ferry_open_object
func ferry_open_object(handle C.ferry_agent, in C.ferry_bucket, name *C.const_char, size C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, b, key := lookUp[*agent](handle), lookUp[*bucket](in), text(name, "key")
		return begin(out, func(ctx context.Context) (_ object, err error) {
			var o *s3.Object
			if size == -1 {
				o, err = b.Open(ctx, key)
			} else {
				o, err = b.Object(key, int64(size))
			}
			if err != nil {
				return nil, err
			}
			return attach(a, o)
		})
	})
}
