package objectstore

import (
	"context"
	"io"
	"time"
)

// A Service makes the requests of one protocol, to one bucket. Its SDK retries them.
type Service interface {
	// Name is what errors call an object.
	Name(key string) string
	// Explain gives an error of the SDK its cause and kind.
	Explain(err error) error
	// Check refuses a key or a size that the store cannot hold. A key that is too long is errs.ErrLimit.
	Check(key string, size int64) error

	// Head returns [ErrNoObject] only if the bucket exists.
	Head(ctx context.Context, key string) (Properties, error)
	// Get returns once the response has begun. The caller checks its range and version.
	Get(ctx context.Context, r Request) (Response, error)
	// RetryDelay says whether to ask for the rest of a body that has broken off, and after how long.
	RetryDelay(attempt int, cause error) (pause time.Duration, again bool)

	// ChecksDownloads reports whether downloads are compared with the store's checksums.
	ChecksDownloads() bool
	// Summarize finds the checksum of a version. If that has gone it returns [ErrReplaced] or [ErrNoObject].
	Summarize(ctx context.Context, key string, v *Version) (*Summary, error)

	// Put replaces an object. A request that may take effect and is not made by [Upload.Send] uses [Upload.DelayCancel].
	Put(ctx context.Context, u *Upload) error
}

// Properties describe an object that exists.
type Properties struct {
	Size     int64
	ETag     *string
	Metadata map[string]string
}

// A Request is for a range of an object.
type Request struct {
	Key            string
	ETag           *string // that the object must have, or nil
	Offset, Length int64
	// MayBeAll says that the range is the whole object, as far as is known, so that it need not be named.
	MayBeAll bool
}

// A Response has nil for each header that the store has left out.
type Response struct {
	Body               io.ReadCloser
	ETag, ContentRange *string
	ContentLength      *int64
	// OfObject is used if the body is the whole object. Otherwise OfRange is, unless it only repeats the object's.
	OfObject, OfRange *Checksum
}

// A Summary is a version's checksum and size. It is empty if the store will not say.
type Summary struct {
	*Checksum
	Size int64
	// SizeOfPart is needed for a composite checksum. Parts count from 1. It returns zero if the store will not say.
	SizeOfPart func(ctx context.Context, number int) (int64, error)
}
