package bucket

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/objectstore"
	"github.com/ferry-xfer/ferry/store/azure"
)

// folderField is how AzCopy, blobfuse and hierarchical namespaces mark an empty blob as a directory. Its name has no slash at the end.
const folderField = "hdi_isfolder"

type azureContainer struct {
	*azure.Container
	uploads sync.Map // from the URL path of a blob that is being uploaded to its stagedBlocks
}

// NewAzure returns a container of the account that the environment names.
func NewAzure(agent *ferry.Agent, name string) (_ *Tree, err error) {
	c := new(azureContainer)
	c.Container, err = azure.NewContainer(name, azure.Config{Options: policy.ClientOptions{PerCallPolicies: []policy.Policy{c}}})
	return &Tree{service: c, via: "azure", url: "az://" + name + "/", agent: agent}, err
}

func (c *azureContainer) checkKey(key string) error {
	_, err := c.Blob(key, 0)
	return errors.Unwrap(err)
}

// The names of Azure's metadata have no hyphens.
func renamed(metadata map[string]string, from, to string) map[string]string {
	all := make(map[string]string)
	for name, value := range metadata {
		all[strings.ReplaceAll(strings.ToLower(name), from, to)] = value
	}
	return all
}

// blobProperties gives a directory's blob the key of a marker.
func blobProperties(p properties, metadata map[string]*string) properties {
	given := make(map[string]string)
	for name, value := range metadata {
		if value != nil {
			given[strings.ToLower(name)] = *value
		}
	}
	if p.size == 0 && strings.EqualFold(given[folderField], "true") {
		p.key = strings.TrimSuffix(p.key, "/") + "/"
	}
	p.metadata = renamed(given, "_", "-")
	return p
}

func (c *azureContainer) head(ctx context.Context, key string) (properties, error) {
	out, err := c.Client().NewBlobClient(key).GetProperties(ctx, nil)
	switch err := azureerror.Explain(err); {
	case errors.Is(err, ferry.ErrNotFound):
		return properties{}, notFound{}
	case err != nil:
		return properties{}, err
	case out.ContentLength == nil:
		return properties{}, objectstore.Lacking("Content-Length")
	}
	return blobProperties(properties{key: key, size: *out.ContentLength, uploaded: out.LastModified}, out.Metadata), nil
}

func (c *azureContainer) list(ctx context.Context, prefix string, deep bool, limit *int32) iter.Seq2[[]properties, error] {
	return func(yield func([]properties, error) bool) {
		for marker, more := (*string)(nil), true; more; {
			page, err := c.page(ctx, deep, sdk.ListBlobsHierarchyOptions{Prefix: &prefix, Marker: marker, MaxResults: limit, Include: sdk.ListBlobsInclude{Metadata: true}})
			if err != nil {
				yield(nil, azureerror.Explain(err))
				return
			}
			marker, more = page.next, page.next != nil && *page.next != ""
			if !yield(page.blobs, nil) {
				return
			}
		}
	}
}

type blobPage struct {
	blobs []properties
	next  *string
}

func (c *azureContainer) page(ctx context.Context, deep bool, o sdk.ListBlobsHierarchyOptions) (page blobPage, _ error) {
	var segment *sdk.BlobHierarchyListSegment
	if deep {
		flat := &sdk.ListBlobsFlatOptions{Prefix: o.Prefix, Marker: o.Marker, MaxResults: o.MaxResults, Include: o.Include}
		out, err := c.Client().NewListBlobsFlatPager(flat).NextPage(ctx)
		if err != nil {
			return page, err
		} else if out.Segment != nil {
			segment, page.next = &sdk.BlobHierarchyListSegment{BlobItems: out.Segment.BlobItems}, out.NextMarker
		}
	} else {
		out, err := c.Client().NewListBlobsHierarchyPager("/", &o).NextPage(ctx)
		if err != nil {
			return page, err
		}
		segment, page.next = out.Segment, out.NextMarker
	}
	if segment == nil {
		return page, objectstore.Lacking("Blobs")
	}
	for _, item := range segment.BlobItems {
		if item.Name == nil || item.Properties == nil || item.Properties.ContentLength == nil {
			return page, objectstore.Lacking("Name or Content-Length for a blob")
		}
		p := properties{key: *item.Name, size: *item.Properties.ContentLength, uploaded: item.Properties.LastModified}
		page.blobs = append(page.blobs, blobProperties(p, item.Metadata))
	}
	for _, common := range segment.BlobPrefixes {
		if common.Name == nil {
			return page, objectstore.Lacking("Name for a prefix")
		}
		page.blobs = append(page.blobs, properties{key: *common.Name})
	}
	return page, nil
}

func (c *azureContainer) open(ctx context.Context, key string) (object, map[string]string, error) {
	b, err := c.Open(ctx, key)
	if err != nil {
		return nil, nil, err
	}
	return b, renamed(b.Metadata(), "_", "-"), nil
}

func (c *azureContainer) object(key string, size int64, metadata map[string]string) (object, error) {
	b, err := c.Blob(key, size)
	if err != nil {
		return nil, err
	}
	b.SetMetadata(renamed(metadata, "-", "_"))
	return b, nil
}

func (c *azureContainer) putEmpty(ctx context.Context, key string, metadata map[string]string) error {
	options := &blockblob.UploadOptions{Metadata: make(map[string]*string)}
	for name, value := range renamed(metadata, "-", "_") {
		options.Metadata[name] = &value
	}
	if strings.HasSuffix(key, "/") {
		options.Metadata[folderField] = new("true")
	}
	_, err := c.Client().NewBlockBlobClient(key).Upload(ctx, streaming.NopCloser(bytes.NewReader(nil)), options)
	return azureerror.Explain(err)
}
