package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// An upload is one replacement of a blob.
type upload struct {
	*objectstore.Upload
	client   *blockblob.Client
	metadata map[string]*string
}

// Put sends one PUT, or blocks and then their list.
func (c service) Put(ctx context.Context, shared *objectstore.Upload) error {
	metadata, err := checkMetadata(shared.Metadata)
	if err != nil {
		return err
	}
	u := upload{shared, c.client.NewBlockBlobClient(shared.Key), metadata}
	u.WithMD5 = c.checksums
	if blockSize := u.PartSize(maxBlocks); u.Size > blockSize {
		if c.checksums {
			u.WithCRC32, metadata[summedField] = true, new("true")
		}
		return u.inBlocks(ctx, blockSize)
	}
	return u.Send(ctx, 0, u.Size, func(ctx context.Context, body io.ReadSeeker, sums objectstore.Sums) error {
		_, err := u.client.Upload(ctx, streaming.NopCloser(body), &blockblob.UploadOptions{
			Metadata: metadata, TransactionalValidation: validation(sums), HTTPHeaders: &blob.HTTPHeaders{BlobContentMD5: sums.MD5},
		})
		return err
	})
}

// restarts is how often an upload begins again because another write to the blob has dropped its blocks.
const restarts = 2

// inBlocks has nothing to abort. Blocks that are not committed go with the blob's next write, or after a week.
func (u upload) inBlocks(ctx context.Context, blockSize int64) error {
	delayed, cancel := u.DelayCancel(ctx, func() bool { return true })
	defer cancel(nil)
	for restarted := 0; ; restarted++ {
		ids, err := u.sendBlocks(ctx, blockSize)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		_, err = u.client.CommitBlockList(delayed, ids, &blockblob.CommitBlockListOptions{Metadata: u.metadata})
		if restarted == restarts || !errors.Is(azureerror.Explain(err), azureerror.ErrBlocksGone) {
			return err
		}
	}
}

func (u upload) sendBlocks(ctx context.Context, blockSize int64) ([]string, error) {
	ids := make([]string, objectstore.DivideUp(u.Size, blockSize))
	return ids, u.EachPart(ctx, blockSize, func(ctx context.Context, i int, off, n int64) error {
		return u.Send(ctx, off, n, func(ctx context.Context, body io.ReadSeeker, sums objectstore.Sums) error {
			ids[i] = blockID(i, sums)
			_, err := u.client.StageBlock(ctx, ids[i], streaming.NopCloser(body), &blockblob.StageBlockOptions{TransactionalValidation: validation(sums)})
			return err
		})
	})
}

func validation(sums objectstore.Sums) blob.TransferValidationType {
	if sums.MD5 == nil {
		return nil
	}
	return blob.TransferValidationTypeMD5(sums.MD5)
}

var (
	isMetadataName  = regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString
	isMetadataValue = regexp.MustCompile(`^([!-~]([ -~]*[!-~])?)?$`).MatchString
)

// checkMetadata refuses what a header would not carry as it is, and returns the rest as the SDK takes it.
func checkMetadata(given map[string]string) (map[string]*string, error) {
	metadata := make(map[string]*string)
	for name, value := range given {
		switch {
		case !isMetadataName(name):
			return nil, fmt.Errorf("the metadata name %.64q must be ASCII letters, digits and underscores, with no digit first", name)
		case strings.EqualFold(name, summedField):
			return nil, fmt.Errorf("the metadata name %q is Ferry's own", name)
		case !isMetadataValue(value):
			return nil, fmt.Errorf("the value of the metadata %.64q must be printable ASCII, with no space at its ends", name)
		}
		metadata[name] = &value
	}
	return metadata, nil
}
