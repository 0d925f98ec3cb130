package s3

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry/internal/objectstore"
)

func (b service) Get(ctx context.Context, r objectstore.Request) (objectstore.Response, error) {
	in := &sdk.GetObjectInput{Bucket: &b.name, Key: &r.Key, IfMatch: r.ETag}
	if !b.checksumsDown || !r.MayBeAll { // some stores send no checksum with any range
		in.Range = aws.String(fmt.Sprintf("bytes=%d-%d", r.Offset, r.Offset+r.Length-1))
	}
	var out *sdk.GetObjectOutput
	err := b.withChecksums(func(option func(*sdk.Options)) (err error) {
		out, err = b.client.GetObject(ctx, in, option)
		return err
	})
	if err != nil {
		return objectstore.Response{}, err
	}
	header := headerOf(out.ResultMetadata)
	return objectstore.Response{
		Body: out.Body, ETag: out.ETag, ContentRange: out.ContentRange, ContentLength: out.ContentLength,
		OfObject: b.objectChecksum(header), OfRange: headerChecksum(header),
	}, nil
}

func (b service) RetryDelay(attempt int, cause error) (time.Duration, bool) {
	retryer := b.client.Options().Retryer
	pause, err := retryer.RetryDelay(attempt, cause)
	limit := retryer.MaxAttempts()
	return pause, err == nil && (limit <= 0 || attempt < limit)
}
