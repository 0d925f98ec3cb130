package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/errs"
)

var (
	errClosed   = errs.New(errs.ErrClosed, "the object or its bucket has been closed")
	errNoObject = errs.New(errs.ErrNotFound, "there is no such object")
	errReplaced = errs.New(errs.ErrRevoked, "the object has been replaced since it was opened or first read")

	errNoBucket    = errs.New(errs.ErrNotFound, "there is no such bucket")
	errCredentials = errs.New(errs.ErrDenied, "wrong credentials")
	errToken       = errs.New(errCredentials, "the session token is bad or has expired")
)

// causes says what the codes of S3 mean to a user.
var causes = map[string]error{
	"NoSuchKey":             errNoObject,
	"NoSuchBucket":          errNoBucket,
	"InvalidAccessKeyId":    errs.New(errCredentials, "the store does not know the access key"),
	"SignatureDoesNotMatch": errs.New(errCredentials, "the secret key does not match the access key"),
	"ExpiredToken":          errToken,
	"InvalidToken":          errToken,
	"InvalidRange":          errs.New(errs.ErrRange, "the object ends before the bytes that were asked for"),
	"PreconditionFailed":    errReplaced,
	"PermanentRedirect":     errors.New("the bucket is in another region than the configured one"),
}

// A refusal is a store's answer. It has the SDK's error behind it, whose text is long and not quoted.
type refusal struct {
	cause  error
	status int
	api    smithy.APIError
	sdk    error
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%v (HTTP %d, %.64q, %.256q)", r.cause, r.status, r.api.ErrorCode(), r.api.ErrorMessage())
}

func (r *refusal) Unwrap() []error { return []error{r.cause, r.sdk} }

// explain gives an error of the SDK its cause and kind.
func explain(err error) error {
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok || errors.As(err, new(*refusal)) { // the source of an upload may be an object too
		return err
	}
	r := &refusal{cause: causes[api.ErrorCode()], status: statusOf(err), api: api, sdk: err}
	switch {
	case r.cause != nil:
	case r.status == http.StatusForbidden || r.status == http.StatusUnauthorized:
		r.cause = errs.New(errs.ErrDenied, "the credentials are wrong, or do not allow it")
	default:
		r.cause = errors.New("the store has refused")
	}
	return r
}

// refusesEverything reports whether any other request would have met the same error.
func refusesEverything(err error) bool {
	err = explain(err)
	return errors.Is(err, errCredentials) || errors.Is(err, errNoBucket)
}

// statusOf returns the HTTP status of a failed request, or zero if there was no answer.
func statusOf(err error) int {
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return response.HTTPStatusCode()
	}
	return 0
}

// failed names the operation and the object. If ctx has ended, err is only a consequence of that.
func (o *object) failed(ctx context.Context, operation string, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("%s object %.256q of S3 bucket %q: %w", operation, o.key, o.bucket.name, explain(err))
}
