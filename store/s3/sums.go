package s3

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"hash/crc32"
	"io"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

// This file gives uploads their checksums. They go in headers, since many stores refuse trailers, so each body
// is read once for them and once to be sent.

// resends is how often a body is sent again after the store has found it damaged.
const resends = 2

// bodySums are the checksums that go with a body. Nearly every store checks an MD5, and SeaweedFS nothing else.
// A CRC32 is what a store keeps for downloads.
type bodySums struct{ md5, crc32 []byte }

// encode returns a checksum as a header has it, or nil for none.
func encode(sum []byte) *string {
	if sum == nil {
		return nil
	}
	return new(base64.StdEncoding.EncodeToString(sum))
}

// sendChecked is send with checksums. They are taken afresh for a resend, since the source may have changed.
func (u *upload) sendChecked(ctx context.Context, off, n int64, request func(context.Context, io.Reader, bodySums) error) error {
	for resent := 0; ; resent++ {
		sums, err := u.sum(ctx, off, n)
		if err != nil {
			return err
		}
		err = u.send(ctx, off, n, func(ctx context.Context, body io.Reader) error { return request(ctx, body, sums) })
		if resent == resends || !errors.Is(s3error.Explain(err), s3error.ErrDamaged) {
			return err
		}
	}
}

func (u *upload) sum(ctx context.Context, off, n int64) (sums bodySums, err error) {
	if !u.bucket.checksumsUp {
		return sums, nil
	}
	if !u.contentGuard.Acquire() {
		return sums, errBodyDetached
	}
	defer u.contentGuard.Release()
	source := u.content.Open(ctx, off, n)
	defer func() { _ = source.Close() }()

	md, crc := md5.New(), crc32.NewIEEE()
	withMD5, hashes := !u.bucket.isDirectoryBucket(), io.Writer(crc)
	if withMD5 {
		hashes = io.MultiWriter(md, crc)
	}
	if _, err := io.CopyN(hashes, source, n); err != nil {
		return sums, err
	}
	if withMD5 {
		sums.md5 = md.Sum(nil)
	}
	if u.withCRC {
		sums.crc32 = crc.Sum(nil)
	}
	return sums, nil
}

// addEmptyMD5 is for a PUT without a body through [Bucket.Client], which Object Lock refuses without a checksum.
func (b *Bucket) addEmptyMD5(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	if put, ok := in.Parameters.(*sdk.PutObjectInput); ok && put.Body == nil && b.checksumsUp && !b.isDirectoryBucket() {
		summed := *put
		summed.ContentMD5 = encode(md5.New().Sum(nil))
		in.Parameters = &summed
	}
	return next.HandleInitialize(ctx, in)
}
