package s3

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/store"
)

const (
	// tokenField is the metadata by which a multipart upload knows its own object.
	tokenField  = "ferry-upload"
	maxMetadata = 2000 // bytes of names and values
)

// An upload is one replacement of an object.
type upload struct {
	*object
	client   *sdk.Client
	metadata map[string]string
	options  []func(*sdk.Options) // of the requests that have a body

	withCRC bool

	// The content's functions may be called only under contentGuard, which closes as Replace returns.
	content      store.Content
	contentGuard guard.Guard

	done chan struct{}
	err  error
}

func (o *object) newUpload(content store.Content) *upload {
	u := &upload{object: o, client: o.bucket.client, content: content, done: make(chan struct{})}
	if metadata := o.metadata.Load(); metadata != nil {
		u.metadata = *metadata
	}
	if !o.bucket.config.Checksums {
		u.options = append(u.options, sdk.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	}
	return u
}

func (u *upload) perform(ctx context.Context) error {
	if !u.bucket.checksumsUp {
		return u.put(ctx)
	}
	return u.bucket.uploadCRC.try(func(with bool) error {
		u.withCRC = with || u.bucket.isDirectoryBucket()
		return u.put(ctx)
	})
}

func (u *upload) put(ctx context.Context) error {
	size := u.content.Size
	if partSize := max(u.partSize(size, u.content.Concurrency), divideUp(size, maxParts)); size > partSize {
		return u.inParts(ctx, partSize)
	}
	err := u.sendChecked(ctx, 0, size, func(ctx context.Context, body io.Reader, sums bodySums) error {
		_, err := u.client.PutObject(ctx, &sdk.PutObjectInput{
			Bucket: &u.bucket.name, Key: &u.key, Metadata: u.metadata,
			Body: body, ContentLength: &size, ContentMD5: encode(sums.md5), ChecksumCRC32: encode(sums.crc32),
		}, u.options...)
		return err
	})
	// A store that refuses a long PUT may hang up on its body, and the response is then lost.
	if errors.As(err, new(*smithyhttp.RequestSendError)) {
		if why := u.probe(ctx, singleAttempt); s3error.RefusesEverything(why) {
			return why
		}
	}
	return err
}

func (u *upload) inParts(ctx context.Context, partSize int64) error {
	delayed, cancel := u.delayCancel(ctx, func() bool { return true }) // for the requests that have no body to hold back
	defer cancel(nil)
	token := rand.Text()
	in := &sdk.CreateMultipartUploadInput{Bucket: &u.bucket.name, Key: &u.key, Metadata: withToken(u.metadata, token)}
	if u.withCRC { // one of the whole object can be checked however it is read
		in.ChecksumAlgorithm, in.ChecksumType = types.ChecksumAlgorithmCrc32, types.ChecksumTypeFullObject
	}
	begun, err := u.client.CreateMultipartUpload(delayed, in)
	if err != nil {
		return err
	}
	parts, crcs, err := u.sendParts(ctx, begun.UploadId, partSize)
	err = cmp.Or(err, ctx.Err())
	if err == nil {
		end := &sdk.CompleteMultipartUploadInput{
			Bucket: &u.bucket.name, Key: &u.key, UploadId: begun.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		}
		if u.withCRC && begun.ChecksumType == types.ChecksumTypeFullObject {
			end.ChecksumType, end.ChecksumCRC32 = begun.ChecksumType, encode(algorithmCRC32.join(crcs))
		}
		err = u.complete(delayed, end, token)
	}
	if err != nil {
		u.abort(delayed, begun.UploadId)
	}
	return err
}

// withToken adds the token to metadata that has room for it.
func withToken(metadata map[string]string, token string) map[string]string {
	all, size := map[string]string{}, 0
	maps.Copy(all, metadata)
	all[tokenField] = token
	for name, value := range all {
		size += len(name) + len(value)
	}
	if size > maxMetadata {
		return metadata
	}
	return all
}

// complete allows for an attempt that has worked, but whose response was lost. MinIO then tells the next that
// there is no such upload.
func (u *upload) complete(ctx context.Context, in *sdk.CompleteMultipartUploadInput, token string) error {
	_, err := u.client.CompleteMultipartUpload(ctx, in)
	if s3error.CodeOf(err) != "NoSuchUpload" {
		return err
	}
	switch object, why := u.client.HeadObject(ctx, &sdk.HeadObjectInput{Bucket: in.Bucket, Key: in.Key}); {
	case why == nil && object.Metadata[tokenField] == token:
		return nil
	case why != nil && s3error.StatusOf(why) != http.StatusNotFound:
		return fmt.Errorf("%w; it may have been completed, but the object cannot be looked at", s3error.Explain(err))
	}
	return err
}

func (u *upload) abort(ctx context.Context, id *string) {
	ctx, cancel := context.WithTimeout(ctx, dropAfter) // the store may have failed ten times already
	defer cancel()
	_, err := u.client.AbortMultipartUpload(ctx, &sdk.AbortMultipartUploadInput{Bucket: &u.bucket.name, Key: &u.key, UploadId: id})
	if err != nil && s3error.StatusOf(err) != http.StatusNotFound && u.contentGuard.Acquire() {
		defer u.contentGuard.Release()
		u.content.Warn(u.failed(ctx, fmt.Sprintf("abort upload %.256q of", aws.ToString(id)), err))
	}
}

// sendParts returns what the store has said of each part, and each one's CRC32.
func (u *upload) sendParts(ctx context.Context, id *string, partSize int64) ([]types.CompletedPart, []digest, error) {
	// The store has accepted the upload, so an Expect: 100-continue for each part would only cost a round trip.
	options := append(slices.Clip(u.options), func(o *sdk.Options) { o.ContinueHeaderThresholdBytes = -1 })
	parts := make([]types.CompletedPart, divideUp(u.content.Size, partSize))
	crcs := make([]digest, len(parts))
	return parts, crcs, parallel.Each(ctx, u.content.Concurrency, parallel.Range(len(parts)), func(ctx context.Context, i int) error {
		number, off := aws.Int32(int32(i+1)), int64(i)*partSize
		n := min(partSize, u.content.Size-off)
		return u.sendChecked(ctx, off, n, func(ctx context.Context, body io.Reader, sums bodySums) error {
			out, err := u.client.UploadPart(ctx, &sdk.UploadPartInput{
				Bucket: &u.bucket.name, Key: &u.key, UploadId: id, PartNumber: number,
				Body: body, ContentLength: &n, ContentMD5: encode(sums.md5), ChecksumCRC32: encode(sums.crc32),
			}, options...)
			if err == nil {
				parts[i] = types.CompletedPart{PartNumber: number, ETag: out.ETag}
				crcs[i] = (digest{n, sums.crc32})
				if u.withCRC {
					parts[i].ChecksumCRC32 = out.ChecksumCRC32 // nil from a store that ignores it
				}
			}
			return err
		})
	})
}

// send makes a request whose body is n bytes of the content.
func (u *upload) send(ctx context.Context, off, n int64, request func(context.Context, io.Reader) error) error {
	if !u.contentGuard.Acquire() {
		return errBodyDetached
	}
	b := &body{size: n, open: func(at int64) io.ReadCloser { return u.content.Open(ctx, off+at, n-at) }}
	detach := sync.OnceValue(func() bool {
		defer u.contentGuard.Release()
		return b.detach()
	})
	defer detach()
	// A part changes nothing by itself, and nor does a PUT that has not had its last byte.
	delayed, cancel := u.delayCancel(ctx, func() bool { return n == u.content.Size && detach() })
	defer cancel(nil)
	b.fail = cancel // or else the SDK would retry a source that has failed

	if err := request(delayed, b); err != nil {
		return cmp.Or(context.Cause(delayed), err)
	}
	if u.contentGuard.Acquire() {
		defer u.contentGuard.Release()
		u.content.Sent(n)
	}
	return nil
}
