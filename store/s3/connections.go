package s3

import (
	"errors"
	"net/http"
	"net/url"
	"slices"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
)

// httpClient gives a client the stall timeout. Unless it is the caller's own, its connections close with the bucket.
func (b *Bucket) httpClient(client sdk.HTTPClient) sdk.HTTPClient {
	if usual, ok := client.(*awshttp.BuildableClient); ok {
		client = usual.WithTransportOptions(func(t *http.Transport) { b.shared.Track(t, usual.GetDialer()) })
	}
	return b.shared.WatchStalls(client, func(request *http.Request) bool {
		return slices.Contains([]string{"CompleteMultipartUpload", "CopyObject", "UploadPartCopy"}, awsmiddleware.GetOperationName(request.Context()))
	})
}

func checkEndpoint(endpoint string) error {
	if u, err := url.Parse(endpoint); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return errors.New("Config.Endpoint must be a URL that starts with http:// or https://")
	}
	return nil
}
