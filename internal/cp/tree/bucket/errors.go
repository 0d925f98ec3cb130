package bucket

import (
	"errors"
	"io/fs"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"

	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

type notFound struct{}

func (notFound) Error() string { return "no such object or prefix" }
func (notFound) Unwrap() error { return fs.ErrNotExist }

// hasNoResponse reports whether a request has failed with no response from the store.
func hasNoResponse(err error) bool {
	return errors.As(err, new(azureerror.Unanswered)) || (errors.As(err, new(*smithy.OperationError)) && !errors.As(err, new(smithy.APIError)))
}

// IsTransient reports whether an error of a store is of a kind that is worth another attempt.
func IsTransient(err error) bool {
	return azureerror.IsTransient(err) || s3error.StatusOf(err) == http.StatusTooManyRequests || isUploadGone(err) ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool()
}
