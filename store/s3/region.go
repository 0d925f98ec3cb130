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

// A regionResolver sends a bucket's requests to the AWS region that the store says it is in. The SDK takes both the
// host and the signature's region from the endpoint.
type regionResolver struct {
	bucket string
	next   sdk.EndpointResolverV2
	region atomic.Pointer[string] // nil while the configured one will do
}

// sentToKey is for where a request for the bucket records the region that it went to.
type sentToKey struct{}

func (l *regionResolver) ResolveEndpoint(ctx context.Context, params sdk.EndpointParameters) (smithyendpoints.Endpoint, error) {
	if aws.ToString(params.Bucket) == l.bucket {
		if region := l.region.Load(); region != nil {
			params.Region = region
		}
		if sentTo, ok := middleware.GetStackValue(ctx, sentToKey{}).(*string); ok {
			*sentTo = aws.ToString(params.Region)
		}
	}
	return l.next.ResolveEndpoint(ctx, params)
}

// follow repeats a request, once, that has gone to the wrong region.
func (l *regionResolver) follow(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
	var sentTo string
	ctx = middleware.WithStackValue(ctx, sentToKey{}, &sentTo)
	out, metadata, err := next.HandleFinalize(ctx, in)
	region := regionIn(err)
	if region == "" || sentTo == "" || region == sentTo {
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
	resp, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok {
		return ""
	}
	switch resp.HTTPStatusCode() {
	case http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusBadRequest:
		if region := resp.Response.Header.Get("X-Amz-Bucket-Region"); smithyhttp.ValidHostLabel(region) {
			return region
		}
	}
	return ""
}
