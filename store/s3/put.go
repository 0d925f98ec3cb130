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

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

const (
	// tokenField is the metadata by which a multipart upload knows its own object.
	tokenField  = "ferry-upload"
	maxMetadata = 2000 // bytes of names and values
)

// An upload is one replacement of an object.
type upload struct {
	*objectstore.Upload
	bucket  *Bucket
	client  *sdk.Client
	options []func(*sdk.Options) // of the requests that have a body
}

// Put sends one PUT, or a multipart upload.
func (b service) Put(ctx context.Context, shared *objectstore.Upload) error {
	u := &upload{Upload: shared, bucket: b.Bucket, client: b.client}
	if !b.config.Checksums {
		u.options = append(u.options, sdk.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	}
	if !b.checksumsUp {
		return u.put(ctx)
	}
	return b.uploadCRC.try(func(with bool) error {
		u.WithMD5, u.WithCRC32 = !b.isDirectoryBucket(), with || b.isDirectoryBucket()
		return u.put(ctx)
	})
}

func (u *upload) put(ctx context.Context) error {
	size := u.Size
	if partSize := u.PartSize(maxParts); size > partSize {
		return u.inParts(ctx, partSize)
	}
	err := u.Send(ctx, 0, size, func(ctx context.Context, body io.ReadSeeker, sums objectstore.Sums) error {
		_, err := u.client.PutObject(ctx, &sdk.PutObjectInput{
			Bucket: &u.bucket.name, Key: &u.Key, Metadata: u.Metadata,
			Body: body, ContentLength: &size, ContentMD5: encode(sums.MD5), ChecksumCRC32: encode(sums.CRC32),
		}, u.options...)
		return err
	})
	// A store that refuses a long PUT may hang up on its body, and the response is then lost.
	if errors.As(err, new(*smithyhttp.RequestSendError)) {
		if why := u.bucket.probe(ctx, u.Key, singleAttempt); objectstore.RefusesEverything(s3error.Explain(why)) {
			return why
		}
	}
	return err
}

func (u *upload) inParts(ctx context.Context, partSize int64) error {
	delayed, cancel := u.DelayCancel(ctx, func() bool { return true }) // for the requests that have no body to hold back
	defer cancel(nil)
	token := rand.Text()
	in := &sdk.CreateMultipartUploadInput{Bucket: &u.bucket.name, Key: &u.Key, Metadata: withToken(u.Metadata, token)}
	if u.WithCRC32 { // one of the whole object can be checked however it is read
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
			Bucket: &u.bucket.name, Key: &u.Key, UploadId: begun.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		}
		if u.WithCRC32 && begun.ChecksumType == types.ChecksumTypeFullObject {
			end.ChecksumType, end.ChecksumCRC32 = begun.ChecksumType, encode(objectstore.CRC32.Join(crcs))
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
	ctx, cancel := context.WithTimeout(ctx, objectstore.DropAfter) // the store may have failed ten times already
	defer cancel()
	_, err := u.client.AbortMultipartUpload(ctx, &sdk.AbortMultipartUploadInput{Bucket: &u.bucket.name, Key: &u.Key, UploadId: id})
	if err != nil && s3error.StatusOf(err) != http.StatusNotFound {
		u.Warn(ctx, fmt.Sprintf("abort upload %.256q of", aws.ToString(id)), err)
	}
}

// sendParts returns what the store has said of each part, and each one's CRC32.
func (u *upload) sendParts(ctx context.Context, id *string, partSize int64) ([]types.CompletedPart, []objectstore.Digest, error) {
	// The store has accepted the upload, so an Expect: 100-continue for each part would only cost a round trip.
	options := append(slices.Clip(u.options), func(o *sdk.Options) { o.ContinueHeaderThresholdBytes = -1 })
	parts := make([]types.CompletedPart, objectstore.DivideUp(u.Size, partSize))
	crcs := make([]objectstore.Digest, len(parts))
	return parts, crcs, u.EachPart(ctx, partSize, func(ctx context.Context, i int, off, n int64) error {
		number := aws.Int32(int32(i + 1))
		return u.Send(ctx, off, n, func(ctx context.Context, body io.ReadSeeker, sums objectstore.Sums) error {
			out, err := u.client.UploadPart(ctx, &sdk.UploadPartInput{
				Bucket: &u.bucket.name, Key: &u.Key, UploadId: id, PartNumber: number,
				Body: body, ContentLength: &n, ContentMD5: encode(sums.MD5), ChecksumCRC32: encode(sums.CRC32),
			}, options...)
			if err == nil {
				parts[i] = types.CompletedPart{PartNumber: number, ETag: out.ETag}
				crcs[i] = objectstore.Digest{Size: n, Sum: sums.CRC32}
				if u.WithCRC32 {
					parts[i].ChecksumCRC32 = out.ChecksumCRC32 // nil from a store that ignores it
				}
			}
			return err
		})
	})
}
