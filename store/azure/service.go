package azure

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// A service is a container as an [objectstore.Service].
type service struct{ *Container }

func (c service) Name(name string) string {
	return fmt.Sprintf("blob %.256q of Azure container %q", name, c.name)
}

func (service) Explain(err error) error { return azureerror.Explain(err) }

func (service) Check(name string, size int64) error {
	switch length := utf8.RuneCountInString(name); {
	case length > maxName:
		return errs.New(errs.ErrLimit, "a name of %d characters is longer than %d", length, maxName)
	case strings.Contains(name, `\`) || strings.Contains(name+"/", "./"):
		return errors.New("a name cannot have a backslash, or a dot at its end or before a slash, since Azure would take it for another")
	case size > maxBlocks*maxBlock:
		return errs.New(errs.ErrLimit, "%d bytes are more than 50,000 blocks of 4,000 MiB", size)
	}
	return nil
}

func (c service) Head(ctx context.Context, name string) (objectstore.Properties, error) {
	out, err := c.properties(ctx, name)
	if err != nil {
		return objectstore.Properties{}, err
	}
	metadata := inLowerCase(out.Metadata)
	delete(metadata, summedField)
	return objectstore.Properties{Size: *out.ContentLength, ETag: (*string)(out.ETag), Metadata: metadata}, nil
}

func inLowerCase(given map[string]*string) map[string]string {
	metadata := make(map[string]string)
	for name, value := range given {
		metadata[strings.ToLower(name)] = *value
	}
	return metadata
}

func (c *Container) properties(ctx context.Context, name string) (blob.GetPropertiesResponse, error) {
	out, err := c.client.NewBlobClient(name).GetProperties(ctx, nil)
	if err == nil && (out.ContentLength == nil || *out.ContentLength < 0) {
		err = objectstore.Lacking("Content-Length")
	}
	return out, azureerror.Explain(err)
}

// Get always names the range, since the blob's MD5 comes with any.
func (c service) Get(ctx context.Context, r objectstore.Request) (objectstore.Response, error) {
	out, err := c.client.NewBlobClient(r.Key).DownloadStream(ctx, &blob.DownloadStreamOptions{
		Range:            blob.HTTPRange{Offset: r.Offset, Count: r.Length},
		AccessConditions: &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfMatch: (*azcore.ETag)(r.ETag)}},
	})
	if err != nil {
		return objectstore.Response{}, err
	}
	return objectstore.Response{
		Body: out.Body, ETag: (*string)(out.ETag), ContentRange: out.ContentRange, ContentLength: out.ContentLength,
		OfObject: contentMD5(out.BlobContentMD5),
	}, nil
}

func (c service) RetryDelay(attempt int, _ error) (time.Duration, bool) {
	pause := max(c.retry.RetryDelay, 0) << min(attempt-1, 16)
	if c.retry.MaxRetryDelay > 0 {
		pause = min(pause, c.retry.MaxRetryDelay)
	}
	return pause, attempt <= int(c.retry.MaxRetries)
}
