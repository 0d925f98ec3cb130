// Package objectstore is what store/s3 and store/azure share: versions, parallel and resumed reads, checksums, the stall
// timeout, throttling, and the rules for a cancelled write. Each of them supplies a [Service], which makes the requests.
package objectstore

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
)

// MinPart is the least [Config.PartSize].
const MinPart = 5 << 20

// Config has the settings of every service. Zero is the default of each.
type Config struct {
	PartSize     int64
	Concurrency  int
	StallTimeout time.Duration
}

// A Bucket holds what the objects of one bucket or container share.
type Bucket struct {
	service     Service
	config      Config
	connections connections
	throttle    throttle
	abandoned   abandonedUploads
	guard       guard.Guard
}

// NewBucket checks the settings, but for the service's own limit to a part. It does not call the service.
func NewBucket(service Service, c Config) (*Bucket, error) {
	switch {
	case c.Concurrency < 0 || c.Concurrency > 1024:
		return nil, errs.New(errs.ErrRange, "Config.Concurrency is %d, and must be from 1 to 1,024", c.Concurrency)
	case c.StallTimeout < 0 || c.StallTimeout > 24*time.Hour:
		return nil, errs.New(errs.ErrRange, "Config.StallTimeout is %v, and must be positive and at most a day", c.StallTimeout)
	}
	c.Concurrency, c.StallTimeout = cmp.Or(c.Concurrency, 16), cmp.Or(c.StallTimeout, 30*time.Second)
	b := &Bucket{service: service, config: c, throttle: newThrottle()}
	b.abandoned.ctx, b.abandoned.cancel = context.WithCancel(context.Background())
	return b, nil
}

// Missing is what [Bucket.Sizes] gives for an object that does not exist, or whose key is too long for any to.
const Missing = -1

// Sizes returns the size of each object, or [Missing].
func (b *Bucket) Sizes(ctx context.Context, keys []string) ([]int64, error) {
	sizes := make([]int64, len(keys))
	err := parallel.Each(ctx, 4*b.config.Concurrency, parallel.Range(len(keys)), func(ctx context.Context, i int) error {
		switch o, err := b.Open(ctx, keys[i]); {
		case err == nil:
			sizes[i] = o.Size()
		case errors.Is(err, ErrNoObject), errors.Is(err, errs.ErrLimit):
			sizes[i] = Missing
		default:
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return sizes, nil
}

// Close ends the copies that are using the bucket's objects, waits for them, and closes its connections.
func (b *Bucket) Close() error {
	b.guard.Close()
	b.abandoned.close()
	b.connections.close()
	return nil
}
