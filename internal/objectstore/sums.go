package objectstore

import (
	"context"
	"crypto/md5"
	"errors"
	"hash/crc32"
	"io"
)

// This file gives uploads their checksums. They go in headers, since many stores refuse trailers, so each body
// is read once for them and once to be sent.

// resends is how often a body is sent again after the store has found it damaged.
const resends = 2

// Sums are the checksums that go with a body. Nearly every store checks an MD5, and SeaweedFS nothing else.
// A CRC32 is what a store keeps for downloads.
type Sums struct{ MD5, CRC32 []byte }

// Send makes a request whose body is n bytes of the content. Their checksums are taken afresh for a resend, since the source may have changed.
func (u *Upload) Send(ctx context.Context, off, n int64, request func(context.Context, io.ReadSeeker, Sums) error) error {
	for resent := 0; ; resent++ {
		sums, err := u.sum(ctx, off, n)
		if err != nil {
			return err
		}
		err = u.send(ctx, off, n, func(ctx context.Context, body io.ReadSeeker) error { return request(ctx, body, sums) })
		if resent == resends || !errors.Is(u.object.bucket.service.Explain(err), ErrDamaged) {
			return err
		}
	}
}

func (u *Upload) sum(ctx context.Context, off, n int64) (sums Sums, err error) {
	if !u.WithMD5 && !u.WithCRC32 {
		return sums, nil
	}
	if !u.contentGuard.Acquire() {
		return sums, errBodyDetached
	}
	defer u.contentGuard.Release()
	source := u.content.Open(ctx, off, n)
	defer func() { _ = source.Close() }()

	md, crc := md5.New(), crc32.NewIEEE()
	hashes := io.Writer(crc)
	if u.WithMD5 {
		hashes = io.MultiWriter(md, crc)
	}
	if _, err := io.CopyN(hashes, source, n); err != nil {
		return sums, err
	}
	if u.WithMD5 {
		sums.MD5 = md.Sum(nil)
	}
	if u.WithCRC32 {
		sums.CRC32 = crc.Sum(nil)
	}
	return sums, nil
}
