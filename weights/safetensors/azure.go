package safetensors

import (
	"context"
	"strings"

	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/store/azure"
)

// A blobPrefix is a directory in an Azure container.
type blobPrefix struct {
	container     *azure.Container
	containerName string
	prefix        string // empty, or ends in a slash
}

func (p blobPrefix) locate(name string) string {
	return "az://" + p.containerName + "/" + p.prefix + name
}

func (p blobPrefix) open(ctx context.Context, name string) (ferry.Store, error) {
	return p.container.Open(ctx, p.prefix+name)
}

func (p blobPrefix) list(ctx context.Context) (names []string, _ error) {
	for pages := p.container.Client().NewListBlobsHierarchyPager("/", &sdk.ListBlobsHierarchyOptions{Prefix: &p.prefix}); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil || page.Segment == nil {
			return nil, azureerror.Explain(err)
		}
		for _, blob := range page.Segment.BlobItems {
			if blob.Name != nil {
				names = append(names, strings.TrimPrefix(*blob.Name, p.prefix))
			}
		}
		if len(names) > 2*maxFiles {
			return nil, errManyObjects
		}
	}
	return names, nil
}
