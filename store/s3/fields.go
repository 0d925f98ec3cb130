package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// requireFields refuses a response that lacks a field. The SDK leaves it nil, which would pass for an empty
// object or the end of a listing.
func requireFields(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	out, metadata, err := next.HandleDeserialize(ctx, in)
	if err != nil {
		return out, metadata, err
	}
	switch result := out.Result.(type) {
	case *sdk.HeadObjectOutput:
		if !isSize(result.ContentLength) {
			err = objectstore.Lacking("Content-Length")
		}
	case *sdk.GetObjectOutput:
		if out.RawResponse.(*smithyhttp.Response).StatusCode == http.StatusPartialContent && result.ContentRange == nil {
			err = objectstore.Lacking("Content-Range")
			_ = result.Body.Close()
		}
	case *sdk.CreateMultipartUploadOutput:
		if aws.ToString(result.UploadId) == "" {
			err = objectstore.Lacking("UploadId")
		}
	case *sdk.UploadPartOutput:
		if objectstore.Bare(result.ETag) == "" {
			err = objectstore.Lacking("ETag")
		}
	case *sdk.CompleteMultipartUploadOutput:
		// The status is sent before the work is done. The SDK finds an error that follows it, but takes silence for success.
		if result.ETag == nil {
			err = transientError{errors.New("the store's response to completing the upload has ended without a result")}
		}
	case *sdk.ListObjectsV2Output:
		err = checkPage(result)
	}
	return out, metadata, err
}

func checkPage(page *sdk.ListObjectsV2Output) error {
	switch {
	case page.IsTruncated == nil:
		return objectstore.Lacking("IsTruncated")
	case *page.IsTruncated && aws.ToString(page.NextContinuationToken) == "":
		return objectstore.Lacking("NextContinuationToken")
	}
	for _, object := range page.Contents {
		switch {
		case aws.ToString(object.Key) == "":
			return objectstore.Lacking("Key")
		case !isSize(object.Size):
			return objectstore.Lacking(fmt.Sprintf("Size for %.256q", *object.Key))
		}
	}
	for _, common := range page.CommonPrefixes {
		if aws.ToString(common.Prefix) == "" {
			return objectstore.Lacking("Prefix")
		}
	}
	return nil
}

func isSize(n *int64) bool { return n != nil && *n >= 0 }
