package s3

import (
	"context"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// This file finds the checksums of downloads. The SDK checks only a whole object that one GET returns without a break.

// withChecksums makes a GET or a HEAD that asks for the object's checksum, and keeps the SDK from checking it.
func (b *Bucket) withChecksums(request func(option func(*sdk.Options)) error) error {
	return b.checksumMode.try(func(with bool) error {
		return request(func(o *sdk.Options) {
			o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
			if with && b.checksumsDown {
				o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("X-Amz-Checksum-Mode", "ENABLED"))
			}
		})
	})
}

func headerOf(metadata middleware.Metadata) http.Header {
	return awsmiddleware.GetRawResponse(metadata).(*smithyhttp.Response).Header
}

func (b service) ChecksDownloads() bool { return b.checksumsDown }

// Summarize makes a HEAD, since the response to a ranged GET lacks the object's checksum.
func (b service) Summarize(ctx context.Context, key string, v *objectstore.Version) (*objectstore.Summary, error) {
	var out *sdk.HeadObjectOutput
	err := b.withChecksums(func(option func(*sdk.Options)) (err error) {
		out, err = b.client.HeadObject(ctx, &sdk.HeadObjectInput{Bucket: &b.name, Key: &key}, option)
		return err
	})
	switch {
	case s3error.StatusOf(err) == http.StatusNotFound:
		return nil, objectstore.ErrNoObject
	case isUnavailable(err) || (err == nil && objectstore.Bare(out.ETag) == ""):
		return new(objectstore.Summary), nil
	case err != nil:
		return nil, err
	case !v.Has(out.ETag):
		return nil, objectstore.ErrReplaced
	}
	return &objectstore.Summary{
		Checksum: b.objectChecksum(headerOf(out.ResultMetadata)), Size: *out.ContentLength,
		SizeOfPart: func(ctx context.Context, number int) (int64, error) { return b.sizeOfPart(ctx, key, v, number) },
	}, nil
}

// sizeOfPart returns zero if the store will not say. It makes a GET, since SeaweedFS ignores the number on a HEAD.
func (b *Bucket) sizeOfPart(ctx context.Context, key string, v *objectstore.Version, number int) (int64, error) {
	in := &sdk.GetObjectInput{Bucket: &b.name, Key: &key, PartNumber: new(int32(number))}
	var out *sdk.GetObjectOutput
	err := b.withChecksums(func(option func(*sdk.Options)) (err error) {
		out, err = b.client.GetObject(ctx, in, option)
		return err
	})
	if isUnavailable(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	_ = out.Body.Close()
	if !v.Has(out.ETag) {
		return 0, objectstore.ErrReplaced
	}
	return aws.ToInt64(out.ContentLength), nil
}

// isUnavailable reports whether the store will not give a fact about an object. The object can still be read.
func isUnavailable(err error) bool {
	return s3error.StatusOf(err)/100 == 4 || s3error.IsUnsupported(err) || errors.Is(err, objectstore.ErrLacking)
}
