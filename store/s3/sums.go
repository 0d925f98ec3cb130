package s3

import (
	"context"
	"crypto/md5"
	"encoding/base64"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
)

// encode returns a checksum as a header has it, or nil for none.
func encode(sum []byte) *string {
	if sum == nil {
		return nil
	}
	return new(base64.StdEncoding.EncodeToString(sum))
}

// addEmptyMD5 is for a PUT without a body through [Bucket.Client], which Object Lock refuses without a checksum.
func (b *Bucket) addEmptyMD5(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	if put, ok := in.Parameters.(*sdk.PutObjectInput); ok && put.Body == nil && b.checksumsUp && !b.isDirectoryBucket() {
		summed := *put
		summed.ContentMD5 = encode(md5.New().Sum(nil))
		in.Parameters = &summed
	}
	return next.HandleInitialize(ctx, in)
}
