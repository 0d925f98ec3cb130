package nixl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/logging"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/store/azure"
	"github.com/ferry-xfer/ferry/store/s3"
)

// A bucket is one of S3, or a container of Azure.
type bucket interface {
	io.Closer
	Sizes(ctx context.Context, keys []string) ([]int64, error)
	object(key string, size int64) (ferry.Store, error)
}

type s3Bucket struct{ *s3.Bucket }

func (b s3Bucket) object(key string, size int64) (ferry.Store, error) { return b.Object(key, size) }

type azureContainer struct{ *azure.Container }

func (c azureContainer) object(key string, size int64) (ferry.Store, error) { return c.Blob(key, size) }

// UseBucket says where objects are, by the parameters of NIXL's OBJ back end, or of AZURE_BLOB if there is
// a container_name among them. It makes no request.
func (a *Agent) UseBucket(params map[string]string) error {
	if _, isAzure := params["container_name"]; isAzure {
		return a.useContainer(params)
	}
	if params["bucket"] == "" {
		return errors.New("neither the parameter bucket nor AWS_DEFAULT_BUCKET is set")
	}
	concurrency, err := concurrencyOf(params)
	if err != nil {
		return err
	}
	settings, err := a.awsConfig(params)
	if err != nil {
		return err
	}
	bucket, err := s3.NewBucket(a.ctx, params["bucket"], s3.Config{
		AWS: &settings, Endpoint: params["endpoint_override"], VirtualHosts: params["use_virtual_addressing"] == "true",
		Concurrency: concurrency,
	})
	if err != nil {
		return err
	}
	return a.adopt(s3Bucket{bucket})
}

func (a *Agent) useContainer(params map[string]string) error {
	if params["container_name"] == "" {
		return errors.New("neither the parameter container_name nor AZURE_STORAGE_CONTAINER_NAME is set")
	}
	concurrency, err := concurrencyOf(params)
	if err != nil {
		return err
	}
	container, err := azure.NewContainer(params["container_name"], azure.Config{
		ConnectionString: params["connection_string"], AccountURL: params["account_url"], CABundle: params["ca_bundle"], Concurrency: concurrency,
	})
	if err != nil {
		return err
	}
	return a.adopt(azureContainer{container})
}

func (a *Agent) adopt(bucket bucket) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.ctx.Err() != nil:
		return errors.Join(errClosed, bucket.Close())
	case a.bucket != nil:
		return errors.Join(errs.New(errs.ErrExists, "an agent can have only one of the back ends OBJ and AZURE_BLOB"), bucket.Close())
	}
	a.bucket = bucket
	return nil
}

func (a *Agent) awsConfig(params map[string]string) (aws.Config, error) {
	options := []func(*config.LoadOptions) error{
		config.WithRegion(params["region"]), config.WithDefaultRegion("us-east-1"),
		config.WithLogger(logging.StandardLogger{Logger: log.Default()}), // the SDK's default writes to standard error
	}
	if key := params["access_key"]; key != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(key, params["secret_key"], params["session_token"])))
	}
	if path := params["ca_bundle"]; path != "" {
		authorities, err := os.ReadFile(path)
		if err != nil {
			return aws.Config{}, err
		}
		options = append(options, config.WithCustomCABundle(bytes.NewReader(authorities)))
	}
	for name, choices := range checksumParams {
		if option, ok := choices[params[name]]; ok {
			options = append(options, option)
		} else if params[name] != "" {
			return aws.Config{}, fmt.Errorf(`the parameter %s is %q, and must be "supported" or "required"`, name, params[name])
		}
	}
	return config.LoadDefaultConfig(a.ctx, options...)
}

// checksumParams are NIXL's names for the SDK's two settings.
var checksumParams = map[string]map[string]config.LoadOptionsFunc{
	"req_checksum": {
		"supported": config.WithRequestChecksumCalculation(aws.RequestChecksumCalculationWhenSupported),
		"required":  config.WithRequestChecksumCalculation(aws.RequestChecksumCalculationWhenRequired),
	},
	"resp_checksum": {
		"supported": config.WithResponseChecksumValidation(aws.ResponseChecksumValidationWhenSupported),
		"required":  config.WithResponseChecksumValidation(aws.ResponseChecksumValidationWhenRequired),
	},
}

// requestGbps is the 85 MB/s that Amazon says to expect of one request.
const requestGbps = 0.68

// concurrencyOf returns the requests that a transfer makes at once, or zero for the default.
func concurrencyOf(params map[string]string) (int, error) {
	for _, p := range []struct {
		name       string
		perRequest float64
	}{{"concurrency", 1}, {"throughput_target_gbps", requestGbps}} {
		if value := params[p.name]; value != "" {
			most := int(1024 * p.perRequest)
			n, err := strconv.Atoi(value)
			if err != nil || n < 1 || n > most {
				return 0, fmt.Errorf("the parameter %s is %q, and must be a whole number from 1 to %d", p.name, value, most)
			}
			return int(math.Ceil(float64(n) / p.perRequest)), nil
		}
	}
	return 0, nil
}

func (a *Agent) requireBucket() (bucket, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.bucket == nil {
		return nil, errs.New(errs.ErrNotFound, "the agent has no OBJ or AZURE_BLOB back end")
	}
	return a.bucket, nil
}

func (a *Agent) openObject(key string, size int64) (ferry.Store, error) {
	bucket, err := a.requireBucket()
	if err != nil {
		return nil, err
	}
	return bucket.object(key, size)
}

// ObjectSizes returns the size of each object, or s3.Missing.
func (a *Agent) ObjectSizes(ctx context.Context, keys []string) ([]int64, error) {
	bucket, err := a.requireBucket()
	if err != nil {
		return nil, err
	}
	return bucket.Sizes(ctx, keys)
}
