// Package azureerror turns Azure Storage's error responses into Ferry's kinds and plain causes.
package azureerror

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// ErrBlocksGone is a commit of blocks that the store has dropped, as it does when another write to the blob ends first.
var ErrBlocksGone = errors.New("the store no longer has the upload's blocks, as happens if another writer replaces the blob meanwhile")

var (
	errNoBlob     = errs.New(objectstore.ErrNoObject, "there is no such blob")
	errNotAllowed = errs.New(errs.ErrDenied, "the credentials are wrong, or do not allow it")
	errAnonymous  = errs.New(errs.ErrDenied, "the container is not public, and no credentials for it were given")
)

var causes = map[string]error{
	"BlobNotFound":                    errNoBlob,
	"ContainerNotFound":               errs.New(objectstore.ErrNoBucket, "there is no such container"),
	"ResourceNotFound":                errs.New(objectstore.ErrNoBucket, "there is no such account or container, or it is not public"),
	"AuthenticationFailed":            errs.New(objectstore.ErrCredentials, "the account key or SAS token is wrong or has expired, or this machine's clock is too far from the store's"),
	"InvalidAuthenticationInfo":       errs.New(objectstore.ErrCredentials, "the store does not accept the token, which may be of another tenant"),
	"NoAuthenticationInformation":     errAnonymous,
	"PublicAccessNotPermitted":        errAnonymous,
	"AuthorizationPermissionMismatch": errs.New(errs.ErrDenied, "the credentials lack the permission, or a role that covers the account's blobs"),
	"InvalidRange":                    errs.New(errs.ErrRange, "the blob ends before the bytes that were asked for"),
	"BlobArchived":                    errs.New(objectstore.ErrArchived, "the blob is archived, and must be rehydrated first"),
	"ConditionNotMet":                 errs.New(objectstore.ErrReplaced, "the blob has been replaced since it was opened or first read"),
	"Md5Mismatch":                     objectstore.ErrDamaged,
	"InvalidBlockList":                ErrBlocksGone,
	"InvalidBlobOrBlock":              errors.New("another program has left an unfinished upload of the blob; delete the blob, or write a small one over it"),
	"InvalidBlobType":                 errors.New("it is a page or append blob, which must be deleted first"),
	"LeaseIdMissing":                  errors.New("someone holds a lease on the blob"),
	"ServerBusy":                      errors.New("the store is overloaded"),
}

// A responseError is a store's error response. It wraps the SDK's error, whose text is long and not quoted.
type responseError struct {
	cause error
	sdk   *azcore.ResponseError
}

func (r *responseError) Error() string {
	return fmt.Sprintf("%v (HTTP %d, %.64q)", r.cause, r.sdk.StatusCode, r.sdk.ErrorCode)
}

func (r *responseError) Unwrap() []error { return []error{r.cause, r.sdk} }

// Explain gives an error of the SDK its cause and kind.
func Explain(err error) error {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok || errors.As(err, new(*responseError)) { // the source of an upload may be a blob too
		return err
	}
	r := &responseError{causes[response.ErrorCode], response}
	switch {
	case r.cause != nil:
	case response.StatusCode == http.StatusForbidden || response.StatusCode == http.StatusUnauthorized:
		r.cause = errNotAllowed
	default:
		r.cause = errors.New("the store has refused")
	}
	return r
}

// StatusOf returns the HTTP status of a failed request, or zero if there was no response.
func StatusOf(err error) int {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return response.StatusCode
	}
	return 0
}

// An Unanswered is an attempt that has had no response. Its text has no URL.
type Unanswered struct{ Err error }

func (u Unanswered) Error() string { return u.Err.Error() }
func (u Unanswered) Unwrap() error { return u.Err }

// IsTransient reports whether a later attempt may not meet the error. The SDK would retry a bad certificate and a misspelt account too.
func IsTransient(err error) bool {
	if !errors.As(err, new(Unanswered)) {
		return IsTransientStatus(StatusOf(err))
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound
	}
	return !errors.As(err, new(*tls.CertificateVerificationError))
}

// IsTransientStatus is [IsTransient] for a response.
func IsTransientStatus(status int) bool {
	return slices.Contains([]int{408, 429, 500, 502, 503, 504}, status)
}
