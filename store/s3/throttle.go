package s3

import (
	"context"
	"net/http"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

// admit holds an attempt back while the store is overloaded.
func (b *Bucket) admit(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
	leave, err := b.shared.Admit(ctx, in.Request.(*smithyhttp.Request).Method)
	if err != nil {
		return middleware.FinalizeOutput{}, middleware.Metadata{}, err
	}
	out, metadata, err := next.HandleFinalize(ctx, in)
	switch got, isGet := out.Result.(*sdk.GetObjectOutput); {
	case err != nil:
		leave(s3error.StatusOf(err), false)
	case isGet:
		got.Body = leave.OnClose(ctx, got.Body)
	default:
		leave(http.StatusOK, true)
	}
	return out, metadata, err
}
