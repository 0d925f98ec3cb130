package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
)

// attempts is how often a request is tried, unless the SDK's settings give a number.
const attempts = 10

// configure sets up the SDK's client. What is done here also holds for the users of [Bucket.Client].
func (b *Bucket) configure(o *sdk.Options) {
	c := &b.config
	o.Region = cmp.Or(o.Region, "us-east-1")
	if c.Endpoint != "" {
		o.BaseEndpoint = aws.String(c.Endpoint)
	}
	o.UsePathStyle = o.BaseEndpoint != nil && !c.VirtualHosts
	o.HTTPClient = b.httpClient(o.HTTPClient)
	if c.AWS.Retryer == nil {
		o.Retryer = newRetryer(o.RetryMode)
	}

	b.checksumsUp = c.Checksums || o.RequestChecksumCalculation != aws.RequestChecksumCalculationWhenRequired
	b.checksumsDown = c.Checksums || o.ResponseChecksumValidation != aws.ResponseChecksumValidationWhenRequired
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired // the SDK would put it in a trailer
	o.DisableLogOutputChecksumValidationSkipped = true
	if b.checksumsDown {
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenSupported
	}

	resolver := &regionResolver{bucket: b.name, next: o.EndpointResolverV2}
	o.EndpointResolverV2 = resolver
	credentials := makeCredentialsOptional(o)
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		const retryLoop = "Retry"
		if _, sends := stack.Finalize.Get(retryLoop); !sends { // the request is only being presigned
			return nil
		}
		return errors.Join(
			stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ferry.EmptyMD5", b.addEmptyMD5), middleware.After),
			stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("ferry.Credentials", credentials.explain), retryLoop, middleware.Before),
			stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("ferry.Region", resolver.follow), retryLoop, middleware.Before),
			stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("ferry.Throttle", b.admit), retryLoop, middleware.After),
			stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("ferry.Fields", requireFields), middleware.Before),
		)
	})
}

// newRetryer has no quota. The SDK's is shared by all requests, so one burst of 503s would use it up.
func newRetryer(mode aws.RetryMode) aws.Retryer {
	standard := func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = attempts, ratelimit.None
		o.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(isRetryable)}, o.Retryables...)
	}
	if mode == aws.RetryModeAdaptive {
		return retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) { o.StandardOptions = append(o.StandardOptions, standard) })
	}
	return retry.NewStandard(standard)
}

// isRetryable corrects the SDK, which retries a bad certificate and not a response that breaks off.
func isRetryable(err error) aws.Ternary {
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)), errors.Is(err, context.Canceled):
		return aws.FalseTernary
	case errors.Is(err, io.ErrUnexpectedEOF):
		return aws.TrueTernary
	}
	return aws.UnknownTernary
}

// A transientError is one that the SDK retries.
type transientError struct{ error }

func (transientError) RetryableError() bool { return true }

// singleAttempt is the option for a request that only looks into another's failure.
func singleAttempt(o *sdk.Options) { o.RetryMaxAttempts = 1 }
