// Package s3error turns S3's error responses into Ferry's kinds and plain causes.
package s3error

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// ErrNoCredentials is joined to the store's denial of an unsigned request.
var ErrNoCredentials = errs.New(errs.ErrDenied, "no AWS credentials were found, and the store does not allow this without; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")

var errToken = errs.New(objectstore.ErrCredentials, "the session token is bad or has expired")

var causes = map[string]error{
	"NoSuchKey":                   objectstore.ErrNoObject,
	"NoSuchBucket":                objectstore.ErrNoBucket,
	"InvalidAccessKeyId":          errs.New(objectstore.ErrCredentials, "the store does not know the access key"),
	"SignatureDoesNotMatch":       errs.New(objectstore.ErrCredentials, "the secret key does not match the access key"),
	"ExpiredToken":                errToken,
	"InvalidToken":                errToken,
	"InvalidRange":                errs.New(errs.ErrRange, "the object ends before the bytes that were asked for"),
	"InvalidObjectState":          objectstore.ErrArchived,
	"RequestTimeTooSkewed":        errs.New(errs.ErrDenied, "this machine's clock is too far from the store's"),
	"PreconditionFailed":          objectstore.ErrReplaced,
	"BadDigest":                   objectstore.ErrDamaged,
	"XAmzContentChecksumMismatch": objectstore.ErrDamaged,
	"XAmzContentSHA256Mismatch":   objectstore.ErrDamaged,
	"NoSuchUpload":                errors.New("the store no longer has the upload"),
	"SlowDown":                    errors.New("the store is overloaded"),
	"PermanentRedirect":           errors.New("the bucket is in another region than the configured one"),
}

// A responseError is a store's error response. It wraps the SDK's error, whose text is long and not quoted.
type responseError struct {
	cause  error
	status int
	api    smithy.APIError
	sdk    error
}

func (r *responseError) Error() string {
	return fmt.Sprintf("%v (HTTP %d, %.64q, %.256q)", r.cause, r.status, r.api.ErrorCode(), r.api.ErrorMessage())
}

func (r *responseError) Unwrap() []error { return []error{r.cause, r.sdk} }

// Explain gives an error of the SDK its cause and kind.
func Explain(err error) error {
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok || errors.As(err, new(*responseError)) { // the source of an upload may be an object too
		return err
	}
	r := &responseError{cause: causes[api.ErrorCode()], status: StatusOf(err), api: api, sdk: err}
	switch {
	case r.cause != nil:
	case errors.Is(err, ErrNoCredentials):
		r.cause = ErrNoCredentials
	case IsDenial(err):
		r.cause = errs.New(errs.ErrDenied, "the credentials are wrong, or do not allow it")
	default:
		r.cause = errors.New("the store has refused")
	}
	return r
}

// IsDenial reports whether a request was refused for who made it.
func IsDenial(err error) bool {
	status := StatusOf(err)
	return status == http.StatusForbidden || status == http.StatusUnauthorized
}

// IsUnsupported reports whether a request may have been refused for a header that the store does not implement.
// Stores agree on no code for that.
func IsUnsupported(err error) bool {
	if errors.As(err, new(*responseError)) { // it is that of an upload's source
		return false
	}
	status := StatusOf(err)
	return status == http.StatusNotImplemented || (status == http.StatusBadRequest &&
		slices.Contains([]string{"InvalidArgument", "InvalidRequest", "NotImplemented", "BadRequest"}, CodeOf(err)))
}

// CodeOf returns the code with which the store has refused a request, if it has.
func CodeOf(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// StatusOf returns the HTTP status of a failed request, or zero if there was no response.
func StatusOf(err error) int {
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return response.HTTPStatusCode()
	}
	return 0
}
