package dropin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/store/s3"
)

// UseBucket says where objects are, by the parameters of NIXL's OBJ back end. It makes no request.
func (a *Agent) UseBucket(params map[string]string) error {
	if params["bucket"] == "" {
		return errors.New("neither the parameter bucket nor AWS_DEFAULT_BUCKET is set")
	}
	options := []func(*config.LoadOptions) error{config.WithRegion(params["region"])}
	if key := params["access_key"]; key != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(key, params["secret_key"], params["session_token"])))
	}
	if path := params["ca_bundle"]; path != "" {
		authorities, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		options = append(options, config.WithCustomCABundle(bytes.NewReader(authorities)))
	}
	aws, err := config.LoadDefaultConfig(a.ctx, options...)
	if err != nil {
		return err
	}
	aws.Region = cmp.Or(aws.Region, "us-east-1")
	bucket, err := s3.NewBucket(a.ctx, params["bucket"], s3.Config{
		AWS: &aws, Endpoint: params["endpoint_override"], VirtualHosts: params["use_virtual_addressing"] == "true",
	})
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.ctx.Err() != nil:
		return errors.Join(errClosed, bucket.Close())
	case a.bucket != nil:
		return errors.Join(errs.New(errs.ErrExists, "the agent has a bucket"), bucket.Close())
	}
	a.bucket = bucket
	return nil
}

func (a *Agent) theBucket() (*s3.Bucket, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.bucket == nil {
		return nil, errs.New(errs.ErrNotFound, "the agent has no OBJ back end")
	}
	return a.bucket, nil
}

func (a *Agent) openObject(key string, size int64) (*s3.Object, error) {
	bucket, err := a.theBucket()
	if err != nil {
		return nil, err
	}
	return bucket.Object(key, size)
}

// ObjectSizes returns the size of each object, or s3.Missing.
func (a *Agent) ObjectSizes(ctx context.Context, keys []string) ([]int64, error) {
	bucket, err := a.theBucket()
	if err != nil {
		return nil, err
	}
	return bucket.Sizes(ctx, keys)
}
