package bucket

import (
	"errors"
	"io/fs"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

type notFound struct{}

func (notFound) Error() string { return "no such object or prefix" }
func (notFound) Unwrap() error { return fs.ErrNotExist }

// explainHead is for the response to a HEAD, which has no body to say more in.
func explainHead(err error) error {
	if s3error.StatusOf(err) == http.StatusNotFound {
		return notFound{}
	}
	return s3error.Explain(err)
}

// hasNoResponse reports whether a request has failed with no response from the store.
func hasNoResponse(err error) bool {
	return errors.As(err, new(*smithy.OperationError)) && !errors.As(err, new(smithy.APIError))
}

// IsTransient reports whether an error of a store is of a kind that is worth another attempt.
func IsTransient(err error) bool {
	return s3error.StatusOf(err) == http.StatusTooManyRequests || isUploadGone(err) ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool()
}
