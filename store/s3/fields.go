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

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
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
			err = s3error.Lacks("Content-Length")
		}
	case *sdk.GetObjectOutput:
		if out.RawResponse.(*smithyhttp.Response).StatusCode == http.StatusPartialContent && result.ContentRange == nil {
			err = s3error.Lacks("Content-Range")
			_ = result.Body.Close()
		}
	case *sdk.CreateMultipartUploadOutput:
		if aws.ToString(result.UploadId) == "" {
			err = s3error.Lacks("UploadId")
		}
	case *sdk.UploadPartOutput:
		if bare(result.ETag) == "" {
			err = s3error.Lacks("ETag")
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
		return s3error.Lacks("IsTruncated")
	case *page.IsTruncated && aws.ToString(page.NextContinuationToken) == "":
		return s3error.Lacks("NextContinuationToken")
	}
	for _, object := range page.Contents {
		switch {
		case aws.ToString(object.Key) == "":
			return s3error.Lacks("Key")
		case !isSize(object.Size):
			return s3error.Lacks(fmt.Sprintf("Size for %.256q", *object.Key))
		}
	}
	for _, common := range page.CommonPrefixes {
		if aws.ToString(common.Prefix) == "" {
			return s3error.Lacks("Prefix")
		}
	}
	return nil
}

func isSize(n *int64) bool { return n != nil && *n >= 0 }
