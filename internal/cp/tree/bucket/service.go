package bucket

import (
	"context"
	"io"
	"iter"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/store"
)

// A service is one bucket of S3, or one container of Azure. Its errors have been given their kinds.
type service interface {
	io.Closer
	// checkKey refuses a key that the store cannot hold.
	checkKey(key string) error
	// head returns [notFound] for a missing object.
	head(ctx context.Context, key string) (properties, error)
	// list yields pages of the keys that start with prefix, without their metadata. Unless it is deep, the keys
	// below a further slash are one that ends in it. A limit is for each page.
	list(ctx context.Context, prefix string, deep bool, limit *int32) iter.Seq2[[]properties, error]

	open(ctx context.Context, key string) (object, map[string]string, error)
	// object makes no request. The metadata is for writes.
	object(key string, size int64, metadata map[string]string) (object, error)
	putEmpty(ctx context.Context, key string, metadata map[string]string) error

	// Between these two, an upload to the key skips the parts that an interrupted one has sent.
	beginResumable(ctx context.Context, key string, e tree.Entry)
	endResumable(ctx context.Context, key string, e *tree.Entry)
}

// properties describe an object. The key of a directory ends in a slash.
type properties struct {
	key      string
	size     int64
	uploaded *time.Time
	metadata map[string]string
}

type object interface {
	ferry.Store
	store.Provider
	io.Closer
}
