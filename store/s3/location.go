package s3

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	smithyendpoints "github.com/aws/smithy-go/endpoints"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// A location sends a bucket's requests to the AWS region that the store says it is in. The SDK takes both the
// host and the signature's region from the endpoint.
type location struct {
	bucket string
	next   sdk.EndpointResolverV2
	region atomic.Pointer[string] // nil while the configured one will do
}

// askedKey is for where a request for the bucket notes the region that it went to.
type askedKey struct{}

func (l *location) ResolveEndpoint(ctx context.Context, params sdk.EndpointParameters) (smithyendpoints.Endpoint, error) {
	if aws.ToString(params.Bucket) == l.bucket {
		if region := l.region.Load(); region != nil {
			params.Region = region
		}
		if asked, ok := middleware.GetStackValue(ctx, askedKey{}).(*string); ok {
			*asked = aws.ToString(params.Region)
		}
	}
	return l.next.ResolveEndpoint(ctx, params)
}

// follow repeats a request, once, that has gone to the wrong region.
func (l *location) follow(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
	var asked string
	ctx = middleware.WithStackValue(ctx, askedKey{}, &asked)
	out, metadata, err := next.HandleFinalize(ctx, in)
	region := regionIn(err)
	if region == "" || asked == "" || region == asked {
		return out, metadata, err
	}
	l.region.Store(&region)
	if in.Request.(*smithyhttp.Request).RewindStream() != nil {
		return out, metadata, err
	}
	return next.HandleFinalize(ctx, in)
}

// regionIn returns the region that a redirect or a refused signature names. It becomes part of a host name.
func regionIn(err error) string {
	answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok {
		return ""
	}
	switch answer.HTTPStatusCode() {
	case http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusBadRequest:
		if region := answer.Response.Header.Get("X-Amz-Bucket-Region"); smithyhttp.ValidHostLabel(region) {
			return region
		}
	}
	return ""
}
