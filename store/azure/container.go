// Package azure makes blobs of Azure Blob Storage into regions.
//
//	container, err := azure.NewContainer("kv-cache", azure.Config{})
//	blob, err := container.Blob("prompt-17", blocks.Size())
//	region, err := agent.Attach(blob)
//	defer region.Close()
//	err = agent.Copy(ctx, region.All(), blocks, ferry.CopyOptions{})
//
// A read is parallel ranged GETs, straight into the destination and all of one version of the blob.
// Uploads have checksums, and downloads are checked where the blob has one.
//
// A write replaces the blob with a block blob. Its pieces, in any order, must make one range from offset 0, and the
// blob then ends where they do. Any other write is [ferry.ErrRange], before a byte moves. One that fails or
// is cancelled leaves the old blob or the whole new one.
package azure

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// The limits of Azure Blob Storage.
const (
	maxBlock  = 4000 << 20
	maxBlocks = 50_000
	maxName   = 1024 // characters
)

// Config holds a container's settings. With neither ConnectionString nor AccountURL, the account is the first of these that
// is set: AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_ACCOUNT_URL, and AZURE_STORAGE_ACCOUNT, the last with any
// AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN.
type Config struct {
	// ConnectionString names the account, and has its key or a SAS token. With neither, and no Credential, requests
	// go unsigned, which a public container accepts. It takes precedence over AccountURL.
	ConnectionString string
	// AccountURL is such as https://NAME.blob.core.windows.net. Its query may be a SAS token.
	AccountURL string
	// Credential is used where there is no key or SAS token. But for a connection string, the default is the SDK's
	// DefaultAzureCredential, which tries the environment, workload and managed identities, and the Azure CLI.
	Credential azcore.TokenCredential
	// CABundle is a PEM file of the certificates to trust for the account. The default is AZURE_CA_BUNDLE, or else the system's.
	CABundle string
	// Options are the SDK's. A request has ten attempts, from 0.2 to 20 s apart, unless they say otherwise.
	Options policy.ClientOptions
	// NoChecksums neither sends checksums nor checks them.
	NoChecksums bool
	// PartSize is the bytes in each request of a large copy, from 5 to 4,000 MiB. By default it is from 8 to
	// 64 MiB, by the size of the copy. An upload that would have over 50,000 blocks has larger ones.
	PartSize int64
	// Concurrency is how many requests one copy makes at once, up to 1,024. The default is 16.
	Concurrency int
	// StallTimeout is how long a request may make no progress before it is tried again. The default is 30 s.
	StallTimeout time.Duration
}

// A Container holds the connections that its blobs share, so keep one for as long as it is used. Its
// methods are safe for concurrent use.
type Container struct {
	name      string
	checksums bool
	retry     policy.RetryOptions
	client    *sdk.Client
	shared    *objectstore.Bucket
}

var isContainerName = regexp.MustCompile(`^([a-z0-9](-?[a-z0-9])+|\$root|\$web|\$logs)$`).MatchString

// NewContainer returns a container, and makes no request.
func NewContainer(name string, cfg Config) (*Container, error) {
	if !isContainerName(name) || len(name) < 3 || len(name) > 63 { // it is not quoted, since it may be a URL with a token
		return nil, errors.New("new Azure container: its name must be 3 to 63 lower-case letters and digits, with single hyphens between them")
	}
	c := &Container{name: name, checksums: !cfg.NoChecksums, retry: withDefaults(cfg.Options.Retry)}
	if err := c.setUp(cfg); err != nil {
		return nil, fmt.Errorf("new Azure container %q: %w", name, err)
	}
	return c, nil
}

func (c *Container) setUp(cfg Config) (err error) {
	if cfg.PartSize != 0 && (cfg.PartSize < objectstore.MinPart || cfg.PartSize > maxBlock) {
		return errs.New(errs.ErrRange, "Config.PartSize is %d, and must be from 5 to 4,000 MiB", cfg.PartSize)
	}
	c.shared, err = objectstore.NewBucket(service{c}, objectstore.Config{PartSize: cfg.PartSize, Concurrency: cfg.Concurrency, StallTimeout: cfg.StallTimeout})
	if err != nil {
		return err
	}
	c.client, err = c.newClient(cfg)
	return err
}

// Client returns the SDK's client, for what else is done with a container, such as listing and deleting. It retries
// as copies do. Its URL has any SAS token.
func (c *Container) Client() *sdk.Client { return c.client }

// Missing is what [Container.Sizes] gives for a blob that does not exist, or whose name is too long for any to.
const Missing = -1

// Sizes returns the size of each blob, or [Missing]. It costs one HEAD for each, four times
// [Config.Concurrency] at once. A container that does not exist is an error.
func (c *Container) Sizes(ctx context.Context, names []string) ([]int64, error) {
	return c.shared.Sizes(ctx, names)
}

// Close ends the copies that are using the container's blobs, waits for them, and closes its connections.
// Later ones give [ferry.ErrClosed]. A write that the store may still act on is given 2 seconds for its response,
// or a minute if it is a peer's.
func (c *Container) Close() error { return c.shared.Close() }
