package azure

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// Azure keeps the MD5 of a blob that one request has written, and no checksum of one that is made of blocks. So a block's
// ID has its checksums. That also means that two writers of one blob never commit each other's bytes.

// summedField is the metadata of a blob whose IDs can be believed. Another program may rewrite a block under its old ID, as
// blobfuse does, but its commit then drops the metadata.
const summedField = "ferry_summed"

// An ID is a tag, and the block's index, MD5 and CRC32. All of a blob's must have one length, and this is AzCopy's.
const (
	summedTag = "ferry-sums-1"
	idSize    = len(summedTag) + 4 + md5.Size + crc32.Size
)

// blockID returns a random one if there are no checksums.
func blockID(index int, sums objectstore.Sums) string {
	id := slices.Concat(binary.BigEndian.AppendUint32([]byte(summedTag), uint32(index)), sums.MD5, sums.CRC32)
	if len(id) != idSize {
		id = make([]byte, idSize)
		_, _ = rand.Read(id) // it cannot fail
	}
	return base64.StdEncoding.EncodeToString(id)
}

// joinCRCs returns the CRC32 of a blob of these blocks, or nil if an ID lacks its own.
func joinCRCs(blocks []*blockblob.Block, size int64) *objectstore.Checksum {
	var crcs []objectstore.Digest
	for _, block := range blocks {
		if block.Name == nil || block.Size == nil {
			return nil
		}
		id, err := base64.StdEncoding.DecodeString(*block.Name)
		if err != nil || len(id) != idSize || !bytes.HasPrefix(id, []byte(summedTag)) {
			return nil
		}
		crcs, size = append(crcs, objectstore.Digest{Size: *block.Size, Sum: id[idSize-crc32.Size:]}), size-*block.Size
	}
	if len(crcs) == 0 || size != 0 {
		return nil
	}
	return &objectstore.Checksum{
		Algorithm: objectstore.CRC32, Sum: objectstore.CRC32.Join(crcs),
		Advice: "if another program has rewritten a block under its old ID, remove the blob's metadata " + summedField,
	}
}

func contentMD5(sum []byte) *objectstore.Checksum {
	if len(sum) != md5.Size {
		return nil
	}
	return &objectstore.Checksum{Algorithm: objectstore.MD5, Sum: sum, Advice: "if the blob's writer has left a wrong content MD5, clear that property"}
}

func (c service) ChecksDownloads() bool { return c.checksums }

// Summarize makes a HEAD, and lists the blocks of a blob whose checksums are in their IDs.
func (c service) Summarize(ctx context.Context, name string, v *objectstore.Version) (*objectstore.Summary, error) {
	out, err := c.properties(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case out.ETag == nil:
		return new(objectstore.Summary), nil
	case !v.Has((*string)(out.ETag)):
		return nil, objectstore.ErrReplaced
	}
	summary := &objectstore.Summary{Checksum: contentMD5(out.ContentMD5), Size: *out.ContentLength}
	if summary.Checksum != nil || inLowerCase(out.Metadata)[summedField] == "" {
		return summary, nil
	}
	switch list, err := c.client.NewBlockBlobClient(name).GetBlockList(ctx, blockblob.BlockListTypeCommitted, nil); {
	case azureerror.StatusOf(err)/100 == 4 && !azureerror.IsTransient(err), err == nil && list.ETag == nil: // it can still be read
	case err != nil:
		return nil, err
	case !v.Has((*string)(list.ETag)):
		return nil, objectstore.ErrReplaced
	default:
		summary.Checksum = joinCRCs(list.CommittedBlocks, summary.Size)
	}
	return summary, nil
}
