package bucket

import (
	"context"
	"net/http"
	"net/url"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// This file resumes the upload of a large file to Azure. That needs no journal: the store keeps an interrupted upload's
// blocks for a week, and a block's ID has the checksums of its bytes.

// stagedBlocks are those that the store has of a blob, and has not committed.
type stagedBlocks struct {
	mu            sync.Mutex
	ids           map[string]bool
	reused, saved int64 // bytes of the blocks that this copy has skipped, and sent
}

func (c *azureContainer) pathOf(key string) string {
	u, _ := url.Parse(c.Client().NewBlobClient(key).URL()) // the SDK has made it
	return u.Path
}

// beginResumable starts afresh if the store will not list the blocks.
func (c *azureContainer) beginResumable(ctx context.Context, key string, _ tree.Entry) {
	staged := &stagedBlocks{ids: make(map[string]bool)}
	list, _ := c.Client().NewBlockBlobClient(key).GetBlockList(ctx, blockblob.BlockListTypeUncommitted, nil)
	for _, block := range list.UncommittedBlocks {
		if block.Name != nil {
			staged.ids[*block.Name] = true
		}
	}
	c.uploads.Store(c.pathOf(key), staged)
}

func (c *azureContainer) endResumable(_ context.Context, key string, e *tree.Entry) {
	if held, ok := c.uploads.LoadAndDelete(c.pathOf(key)); ok {
		staged := held.(*stagedBlocks)
		staged.mu.Lock()
		defer staged.mu.Unlock()
		e.Resume, e.Saved = staged.reused, staged.saved
	}
}

// Do is a policy of the SDK's client. It answers a request to stage a block that the store has.
func (c *azureContainer) Do(request *policy.Request) (*http.Response, error) {
	raw := request.Raw()
	held, ok := c.uploads.Load(raw.URL.Path)
	if !ok || raw.Method != http.MethodPut {
		return request.Next()
	}
	staged, id := held.(*stagedBlocks), raw.URL.Query().Get("blockid")
	if staged.reuse(id, raw.ContentLength) {
		return &http.Response{StatusCode: http.StatusCreated, Header: make(http.Header), Body: http.NoBody, Request: raw}, nil
	}
	response, err := request.Next()
	staged.record(id, raw.ContentLength, err == nil && response.StatusCode == http.StatusCreated)
	return response, err
}

func (s *stagedBlocks) reuse(id string, size int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids[id] {
		s.reused += size
	}
	return s.ids[id]
}

// record takes the outcome of a request. One without an ID is the commit, which fails if the blocks have gone.
func (s *stagedBlocks) record(id string, size int64, succeeded bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case id != "" && succeeded:
		s.saved += size
	case id == "" && !succeeded:
		clear(s.ids)
		s.reused = 0
	}
}
