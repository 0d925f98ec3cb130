package copybench

import (
	"bytes"
	"context"
	"io"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/s3"
)

// An s3Bucket makes its plain calls on the SDK's default client.
type s3Bucket struct {
	*s3.Bucket
	name  *string
	plain *awss3.Client
}

// newS3Bucket takes from Ferry's client only how to address the store.
func newS3Bucket(ctx context.Context, name string, config s3.Config) (bucket, error) {
	b, err := s3.NewBucket(ctx, name, config)
	if err != nil {
		return nil, err
	}
	ferrys := b.Client().Options()
	return s3Bucket{b, &name, awss3.NewFromConfig(*config.AWS, func(o *awss3.Options) {
		o.BaseEndpoint, o.UsePathStyle, o.EndpointResolverV2 = ferrys.BaseEndpoint, ferrys.UsePathStyle, ferrys.EndpointResolverV2
		o.DisableLogOutputChecksumValidationSkipped = true
	})}, nil
}

func (b s3Bucket) object(key string, size int64) (ferry.Store, error) { return b.Object(key, size) }

// probe uses Ferry's client, which so learns the bucket's region for both.
func (b s3Bucket) probe(ctx context.Context, key string) error {
	return s3Bucket{b.Bucket, b.name, b.Client()}.remove(ctx, key)
}

func (b s3Bucket) put(ctx context.Context, key string, buf []byte) error {
	_, err := b.plain.PutObject(ctx, &awss3.PutObjectInput{Bucket: b.name, Key: &key, Body: bytes.NewReader(buf)})
	return err
}

func (b s3Bucket) get(ctx context.Context, key string) (io.ReadCloser, *int64, error) {
	object, err := b.plain.GetObject(ctx, &awss3.GetObjectInput{Bucket: b.name, Key: &key})
	if err != nil {
		return nil, nil, err
	}
	return object.Body, object.ContentLength, nil
}

func (b s3Bucket) remove(ctx context.Context, key string) error {
	_, err := b.plain.DeleteObject(ctx, &awss3.DeleteObjectInput{Bucket: b.name, Key: &key})
	return err
}
