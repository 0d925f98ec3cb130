package bucket

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/aws/smithy-go"

	"github.com/ferry-xfer/ferry"
)

// An answer is an error that the store has sent, without the SDK's account of how it came.
type answer struct {
	kind error
	text string
}

func (a answer) Error() string { return a.text }
func (a answer) Unwrap() error { return a.kind }

func (t *Tree) explain(err error) error {
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return err
	}
	switch code := api.ErrorCode(); code {
	case "NotFound", "NoSuchKey":
		return answer{fs.ErrNotExist, "no such object or prefix"}
	case "NoSuchBucket":
		return fmt.Errorf("there is no such bucket as %q (%s)", t.name, code)
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "AccessDenied", "Forbidden":
		return answer{ferry.ErrDenied, fmt.Sprintf("denied: the credentials are wrong, or do not allow it (%s)", code)}
	default:
		return fmt.Errorf("the store has refused (%s): %.256q", code, api.ErrorMessage())
	}
}

// isUnanswered reports whether a request has failed without the store having had a say.
func isUnanswered(err error) bool {
	return errors.As(err, new(*smithy.OperationError)) && !errors.As(err, new(smithy.APIError))
}
