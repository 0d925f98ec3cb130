package copybench

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/objectstore"
	"github.com/ferry-xfer/ferry/store/azure"
)

// An azureContainer makes its plain calls on the container's own client, which alone has the credentials.
type azureContainer struct{ *azure.Container }

func newAzureContainer(name string, config azure.Config) (bucket, error) {
	c, err := azure.NewContainer(name, config)
	if err != nil {
		return nil, err
	}
	return azureContainer{c}, nil
}

func (c azureContainer) object(key string, size int64) (ferry.Store, error) { return c.Blob(key, size) }

func (c azureContainer) probe(ctx context.Context, key string) error { return c.remove(ctx, key) }

func (c azureContainer) put(ctx context.Context, key string, buf []byte) error {
	_, err := c.Client().NewBlockBlobClient(key).Upload(ctx, streaming.NopCloser(bytes.NewReader(buf)), nil)
	return azureerror.Explain(err)
}

func (c azureContainer) get(ctx context.Context, key string) (io.ReadCloser, *int64, error) {
	blob, err := c.Client().NewBlobClient(key).DownloadStream(ctx, nil)
	return blob.Body, blob.ContentLength, azureerror.Explain(err)
}

func (c azureContainer) remove(ctx context.Context, key string) error {
	_, err := c.Client().NewBlobClient(key).Delete(ctx, nil)
	if err := azureerror.Explain(err); !errors.Is(err, objectstore.ErrNoObject) {
		return err
	}
	return nil
}
