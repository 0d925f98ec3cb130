package s3

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

// optionalCredentials let requests go unsigned where there are no credentials, which a public bucket accepts.
type optionalCredentials struct {
	provider aws.CredentialsProvider
	signer   sdk.HTTPSignerV4
	found    atomic.Bool // they have been had once, so failing to renew them is an error
	absent   atomic.Bool // saves looking again, which takes seconds away from EC2
}

// makeCredentialsOptional acts only if the SDK has come to the end of its chain, the instance's role.
// Credentials that were configured and cannot be had remain an error.
func makeCredentialsOptional(o *sdk.Options) *optionalCredentials {
	c := &optionalCredentials{provider: o.Credentials, signer: o.HTTPSignerV4}
	if aws.IsCredentialsProvider(o.Credentials, (*ec2rolecreds.Provider)(nil)) {
		o.Credentials, o.HTTPSignerV4 = c, c
	}
	return c
}

func (c *optionalCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	if c.absent.Load() && !c.found.Load() {
		return aws.Credentials{}, nil
	}
	credentials, err := c.provider.Retrieve(ctx)
	if err == nil {
		c.found.Store(true)
	} else if ctx.Err() == nil && !c.found.Load() {
		c.absent.Store(true)
		credentials, err = aws.Credentials{}, nil
	}
	return credentials, err
}

func (c *optionalCredentials) SignHTTP(ctx context.Context, credentials aws.Credentials, r *http.Request, payloadHash, service, region string, at time.Time, options ...func(*v4.SignerOptions)) error {
	if credentials.HasKeys() {
		return c.signer.SignHTTP(ctx, credentials, r, payloadHash, service, region, at, options...)
	}
	if unsigned, ok := middleware.GetStackValue(ctx, unsignedKey{}).(*bool); ok {
		*unsigned = true
	}
	return nil
}

// unsignedKey is for where a request records that it has gone unsigned.
type unsignedKey struct{}

// explain says why an unsigned request was denied, and has the next one look for credentials again.
func (c *optionalCredentials) explain(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
	var unsigned bool
	out, metadata, err := next.HandleFinalize(middleware.WithStackValue(ctx, unsignedKey{}, &unsigned), in)
	if unsigned && s3error.IsDenial(err) {
		c.absent.Store(false)
		err = fmt.Errorf("%w: %w", s3error.ErrNoCredentials, err)
	}
	return out, metadata, err
}
