package bucket

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/store/s3"
)

const (
	// markerType has a marker's metadata again as its parameters, since SeaweedFS keeps only the type.
	markerType = "application/x-directory"
	maxKey     = 1024
)

type s3Bucket struct {
	*s3.Bucket
	name string

	journals sync.Map // from a key that is being uploaded to its journal
	swept    sync.Once
}

// NewS3 returns a bucket at the endpoint, and with the credentials, that the SDK's configuration gives.
func NewS3(ctx context.Context, agent *ferry.Agent, name string) (*Tree, error) {
	usual, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, err
	}
	b := &s3Bucket{name: name}
	usual.APIOptions = append(usual.APIOptions, b.addReplay)
	b.Bucket, err = s3.NewBucket(ctx, name, s3.Config{AWS: &usual})
	return &Tree{service: b, via: "s3", url: "s3://" + name + "/", agent: agent}, err
}

func (*s3Bucket) checkKey(key string) error {
	switch {
	case !utf8.ValidString(key):
		return errors.New("S3 cannot hold a name that is not UTF-8")
	case len(key) > maxKey:
		return fmt.Errorf("S3 cannot hold a key of %d bytes, which is more than %d", len(key), maxKey)
	case strings.Contains("/"+strings.ReplaceAll(key, `\`, "/")+"/", "/../"):
		return errors.New(`some stores take a backslash for a slash, and the ".." beside it would then lead outside`)
	}
	return nil
}

func (b *s3Bucket) head(ctx context.Context, key string) (properties, error) {
	object, err := b.Client().HeadObject(ctx, &awss3.HeadObjectInput{Bucket: &b.name, Key: &key})
	if s3error.StatusOf(err) == http.StatusNotFound { // the response has no body to say more in
		return properties{}, notFound{}
	} else if err != nil {
		return properties{}, s3error.Explain(err)
	}
	if kind, repeated, _ := mime.ParseMediaType(aws.ToString(object.ContentType)); kind == markerType && len(repeated) > 0 {
		object.Metadata = repeated
	}
	return properties{key, aws.ToInt64(object.ContentLength), object.LastModified, object.Metadata}, nil
}

func (b *s3Bucket) list(ctx context.Context, prefix string, deep bool, limit *int32) iter.Seq2[[]properties, error] {
	// XML cannot carry every character that a key can have.
	input := &awss3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix, MaxKeys: limit, EncodingType: types.EncodingTypeUrl}
	if !deep {
		input.Delimiter = aws.String("/")
	}
	return func(yield func([]properties, error) bool) {
		for pages := awss3.NewListObjectsV2Paginator(b.Client(), input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield(nil, s3error.Explain(err))
				return
			}
			if !yield(objectsOf(page), nil) {
				return
			}
		}
	}
}

func objectsOf(page *awss3.ListObjectsV2Output) (objects []properties) {
	for _, object := range page.Contents {
		objects = append(objects, properties{key: aws.ToString(object.Key), size: aws.ToInt64(object.Size), uploaded: object.LastModified})
	}
	for _, common := range page.CommonPrefixes {
		objects = append(objects, properties{key: aws.ToString(common.Prefix)})
	}
	for i, object := range objects {
		if decoded, err := url.QueryUnescape(object.key); err == nil && page.EncodingType == types.EncodingTypeUrl {
			objects[i].key = decoded
		}
	}
	return objects
}

func (b *s3Bucket) open(ctx context.Context, key string) (object, map[string]string, error) {
	o, err := b.Open(ctx, key)
	if err != nil {
		return nil, nil, err
	}
	return o, o.Metadata(), nil
}

func (b *s3Bucket) object(key string, size int64, metadata map[string]string) (object, error) {
	o, err := b.Object(key, size)
	if err != nil {
		return nil, err
	}
	o.SetMetadata(metadata)
	return o, nil
}

func (b *s3Bucket) putEmpty(ctx context.Context, key string, metadata map[string]string) error {
	empty := &awss3.PutObjectInput{Bucket: &b.name, Key: &key, Metadata: metadata}
	if strings.HasSuffix(key, "/") {
		empty.ContentType = new(mime.FormatMediaType(markerType, metadata))
	}
	_, err := b.Client().PutObject(ctx, empty)
	return s3error.Explain(err)
}
