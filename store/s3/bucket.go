// Package s3 makes objects of S3, or of any store that speaks its protocol, into regions.
//
//	bucket, err := s3.NewBucket(ctx, "kv-cache", s3.Config{})
//	object, err := bucket.Object("prompt-17", blocks.Size())
//	region, err := agent.Attach(object)
//	defer region.Close()
//	err = agent.Copy(ctx, region.All(), blocks, ferry.CopyOptions{})
//
// A read is parallel ranged GETs, straight into the destination and all of one version of the object.
// Uploads have checksums, and downloads are checked where the store has one.
//
// A write replaces the object. Its pieces, in any order, must make one range from offset 0, and the
// object then ends where they do. Any other write is [ferry.ErrRange], before a byte moves. One that fails or
// is cancelled leaves the old object or the whole new one.
package s3

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// The limits of S3.
const (
	maxPart  = 5 << 30
	maxParts = 10_000
	maxKey   = 1024
)

// Config holds a bucket's settings. The zero value takes them from where the AWS SDK usually does.
type Config struct {
	// AWS has the credentials, region, retries and checksum settings. The default is the SDK's, from the
	// environment and the shared files. With no credentials there, requests go unsigned. The region is only the
	// first to be tried, and a request has ten attempts unless these settings say otherwise.
	AWS *aws.Config
	// Endpoint is the URL of another store than Amazon's. The default is the SDK's, such as AWS_ENDPOINT_URL.
	Endpoint string
	// VirtualHosts puts the bucket's name in the host name of such an endpoint, and not in the path.
	VirtualHosts bool
	// Checksums sends and checks checksums even where the SDK's settings say when_required, which otherwise
	// turns them off. It also signs bodies that go by plain HTTP, which reads each of those once more.
	Checksums bool
	// PartSize is the bytes in each request of a large copy, from 5 MiB to 5 GiB. By default it is from 8 to
	// 64 MiB, by the size of the copy. An upload that would have over 10,000 parts has larger ones.
	PartSize int64
	// Concurrency is how many requests one copy makes at once, up to 1,024. The default is 16.
	Concurrency int
	// StallTimeout is how long a request may make no progress before it is tried again. The default is 30 s.
	StallTimeout time.Duration
}

func (c *Config) check() error {
	switch {
	case c.PartSize != 0 && (c.PartSize < objectstore.MinPart || c.PartSize > maxPart):
		return errs.New(errs.ErrRange, "Config.PartSize is %d, and must be from 5 MiB to 5 GiB", c.PartSize)
	case c.Endpoint != "":
		return checkEndpoint(c.Endpoint)
	}
	return nil
}

// A Bucket holds the connections that its objects share, so keep one for as long as it is used. Its
// methods are safe for concurrent use.
type Bucket struct {
	name   string
	config Config
	client *sdk.Client
	shared *objectstore.Bucket
	// found says that the bucket has been seen to exist, so that a bare 404 is about a key.
	found atomic.Bool

	checksumsUp, checksumsDown bool
	uploadCRC, checksumMode    optionalFeature
}

// NewBucket returns a bucket, without asking whether it exists. The context governs only the call.
func NewBucket(ctx context.Context, name string, cfg Config) (*Bucket, error) {
	b := &Bucket{name: name, config: cfg}
	if err := b.setUp(ctx); err != nil {
		return nil, fmt.Errorf("new S3 bucket %q: %w", name, err)
	}
	return b, nil
}

func (b *Bucket) setUp(ctx context.Context) (err error) {
	c := &b.config
	if b.name == "" {
		return errors.New("the name is empty")
	}
	if err := c.check(); err != nil {
		return err
	}
	b.shared, err = objectstore.NewBucket(service{b}, objectstore.Config{PartSize: c.PartSize, Concurrency: c.Concurrency, StallTimeout: c.StallTimeout})
	if err != nil {
		return err
	}
	if c.AWS == nil {
		usual, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.StandardLogger{Logger: log.Default()}))
		if err != nil {
			return err
		}
		c.AWS = &usual
	}
	b.client = sdk.NewFromConfig(*c.AWS, b.configure)
	return nil
}

// Client returns the SDK's client, for what else is done with a bucket, such as listing and deleting. It
// retries, follows regions and checks responses as copies do.
func (b *Bucket) Client() *sdk.Client { return b.client }

// Missing is what [Bucket.Sizes] gives for an object that does not exist, or whose key is too long for any to.
const Missing = -1

// Sizes returns the size of each object, or [Missing]. It costs one HEAD for each, four times
// [Config.Concurrency] at once. A bucket that does not exist is an error.
func (b *Bucket) Sizes(ctx context.Context, keys []string) ([]int64, error) {
	return b.shared.Sizes(ctx, keys)
}

// Close ends the copies that are using the bucket's objects, waits for them, and closes its connections.
// Later ones give [ferry.ErrClosed]. A write that the store may still act on is given 2 seconds for its response,
// or a minute if it is a peer's.
func (b *Bucket) Close() error { return b.shared.Close() }
