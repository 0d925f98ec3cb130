package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/crew"
	"github.com/ferry-xfer/ferry/internal/region"
)

// grace is how long a cancelled write waits for the answer to a request that the store may act on. One
// that was simply dropped could replace the object later, or leave an upload that nobody knows of.
const grace = 2 * time.Second

// lingering returns a context that ends after ctx does: at once, or after the grace if mayLand says so.
func lingering(ctx context.Context, mayLand func() bool) (context.Context, context.CancelCauseFunc) {
	late, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if mayLand() {
			select {
			case <-time.After(grace):
			case <-late.Done():
			}
		}
		cancel(context.Cause(ctx))
	})
	return late, func(cause error) {
		stop()
		cancel(cause)
	}
}

// awaited makes a request that has no body to hold back.
func awaited[In, Out any](ctx context.Context, request func(context.Context, In, ...func(*sdk.Options)) (Out, error), in In) (Out, error) {
	late, cancel := lingering(ctx, func() bool { return true })
	defer cancel(nil)
	return request(late, in)
}

// An upload is one replacement of an object.
type upload struct {
	*object
	region.Content
	client   *sdk.Client
	metadata map[string]string
	checksum types.ChecksumAlgorithm
	options  []func(*sdk.Options) // of the requests that have a body
}

// Replace sends one PUT, or a multipart upload.
func (o *object) Replace(ctx context.Context, content region.Content) error {
	ctx, leave, err := o.enter(ctx)
	if err != nil {
		return o.failed(ctx, "write", err)
	}
	defer leave()
	u := upload{object: o, Content: content, client: o.bucket.client}
	if metadata := o.metadata.Load(); metadata != nil {
		u.metadata = *metadata
	}
	if o.bucket.config.Checksums {
		u.checksum = types.ChecksumAlgorithmCrc32
	} else {
		u.options = append(u.options, sdk.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	}
	if err := ctx.Err(); err != nil {
		return o.failed(ctx, "write", err)
	}
	if partSize := max(o.partSize(u.Size, u.Width), divideUp(u.Size, maxParts)); u.Size > partSize {
		err = u.inParts(ctx, partSize)
	} else {
		err = o.failed(ctx, "write", u.whole(ctx))
	}
	if err == nil {
		o.version.Store(new(version))
	}
	return err
}

func (u *upload) whole(ctx context.Context) error {
	err := u.send(ctx, 0, u.Size, func(ctx context.Context, body io.Reader) error {
		_, err := u.client.PutObject(ctx, &sdk.PutObjectInput{
			Bucket: &u.bucket.name, Key: &u.key, Metadata: u.metadata, ChecksumAlgorithm: u.checksum,
			Body: body, ContentLength: &u.Size,
		}, u.options...)
		return err
	})
	// A store that refuses a long PUT may hang up on its body, and the answer is then lost.
	if errors.As(err, new(*smithyhttp.RequestSendError)) {
		if why := u.probe(ctx); refusesEverything(why) {
			return why
		}
	}
	return err
}

func (u *upload) inParts(ctx context.Context, partSize int64) error {
	begun, err := awaited(ctx, u.client.CreateMultipartUpload, &sdk.CreateMultipartUploadInput{
		Bucket: &u.bucket.name, Key: &u.key, Metadata: u.metadata, ChecksumAlgorithm: u.checksum,
	})
	if err != nil {
		return u.failed(ctx, "write", err)
	}
	if err = u.failed(ctx, "write", u.sendParts(ctx, begun.UploadId, partSize)); err == nil {
		return nil
	}
	_, abortErr := awaited(ctx, u.client.AbortMultipartUpload, &sdk.AbortMultipartUploadInput{
		Bucket: &u.bucket.name, Key: &u.key, UploadId: begun.UploadId,
	})
	if abortErr != nil && statusOf(abortErr) != http.StatusNotFound {
		// Formatted, not wrapped: the kind of the error is that of the first failure.
		err = fmt.Errorf("%w; upload %.256q could not be aborted: %s", err, aws.ToString(begun.UploadId), explain(abortErr).Error())
	}
	return err
}

func (u *upload) sendParts(ctx context.Context, id *string, partSize int64) error {
	// The store has accepted the upload, so asking its leave to send each part would only cost a round trip.
	u.options = append(u.options, func(o *sdk.Options) { o.ContinueHeaderThresholdBytes = -1 })
	parts := make([]types.CompletedPart, divideUp(u.Size, partSize))
	err := crew.Each(ctx, u.Width, crew.Range(len(parts)), func(ctx context.Context, i int) error {
		number, off := aws.Int32(int32(i+1)), int64(i)*partSize
		n := min(partSize, u.Size-off)
		return u.send(ctx, off, n, func(ctx context.Context, body io.Reader) error {
			out, err := u.client.UploadPart(ctx, &sdk.UploadPartInput{
				Bucket: &u.bucket.name, Key: &u.key, UploadId: id, PartNumber: number, ChecksumAlgorithm: u.checksum,
				Body: body, ContentLength: &n,
			}, u.options...)
			if err == nil {
				parts[i] = types.CompletedPart{PartNumber: number, ETag: out.ETag, ChecksumCRC32: out.ChecksumCRC32}
			}
			return err
		})
	})
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return err
	}
	_, err = awaited(ctx, u.client.CompleteMultipartUpload, &sdk.CompleteMultipartUploadInput{
		Bucket: &u.bucket.name, Key: &u.key, UploadId: id, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return err
}

// send makes a request whose body is n bytes of the content.
func (u *upload) send(ctx context.Context, off, n int64, request func(context.Context, io.Reader) error) error {
	b := &body{size: n, open: func(at int64) io.ReadCloser { return u.Open(ctx, off+at, n-at) }}
	defer b.shut()
	// A part changes nothing by itself, and nor does a PUT that has not had its last byte.
	late, cancel := lingering(ctx, func() bool { return n == u.Size && b.shut() })
	defer cancel(nil)
	b.fail = cancel // or else the SDK would retry a source that has failed

	if err := request(late, b); err != nil {
		return cmp.Or(context.Cause(late), err)
	}
	u.Sent(n)
	return nil
}
