package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// A service is a bucket as an [objectstore.Service].
type service struct{ *Bucket }

func (b service) Name(key string) string {
	return fmt.Sprintf("object %.256q of S3 bucket %q", key, b.name)
}

func (service) Explain(err error) error { return s3error.Explain(err) }

func (service) Check(key string, size int64) error {
	switch {
	case len(key) > maxKey:
		return errs.New(errs.ErrLimit, "a key of %d bytes is longer than %d", len(key), maxKey)
	case size > maxParts*maxPart:
		return errs.New(errs.ErrLimit, "%d bytes are more than 10,000 parts of 5 GiB", size)
	}
	return nil
}

func (b service) Head(ctx context.Context, key string) (objectstore.Properties, error) {
	out, err := b.client.HeadObject(ctx, &sdk.HeadObjectInput{Bucket: &b.name, Key: &key})
	if err != nil {
		return objectstore.Properties{}, b.explainHead(ctx, key, err)
	}
	b.found.Store(true)
	delete(out.Metadata, tokenField)
	return objectstore.Properties{Size: *out.ContentLength, ETag: out.ETag, Metadata: out.Metadata}, nil
}

func (b *Bucket) explainHead(ctx context.Context, key string, err error) error {
	status := s3error.StatusOf(err)
	if status == http.StatusNotFound && b.found.Load() {
		return objectstore.ErrNoObject
	}
	if status == 0 || status >= http.StatusInternalServerError {
		return err
	}

	why := b.probe(ctx, key) // the response to a HEAD has no body to name the cause in
	switch {
	case status != http.StatusNotFound && s3error.StatusOf(why) != status:
		return err
	case why == nil || errors.Is(s3error.Explain(why), objectstore.ErrNoObject): // it may have been made since
		b.found.Store(true)
		return objectstore.ErrNoObject
	}
	return why
}

// probe asks for one byte, for the sake of the error.
func (b *Bucket) probe(ctx context.Context, key string, options ...func(*sdk.Options)) error {
	in := &sdk.GetObjectInput{Bucket: &b.name, Key: &key, Range: aws.String("bytes=0-0")}
	out, err := b.client.GetObject(ctx, in, options...)
	if err == nil {
		_ = out.Body.Close()
	}
	return err
}
