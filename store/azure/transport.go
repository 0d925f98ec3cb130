package azure

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

// A transport makes each of the SDK's attempts, under the container's throttle and stall timeout.
type transport struct {
	bucket *objectstore.Bucket
	next   objectstore.Client
	// written says that the store has accepted a write.
	written atomic.Bool
}

func newTransport(bucket *objectstore.Bucket, next objectstore.Client) *transport {
	return &transport{bucket: bucket, next: bucket.WatchStalls(next, isCommit)}
}

func isCommit(r *http.Request) bool {
	return r.Method == http.MethodPut && r.URL.Query().Get("comp") == "blocklist"
}

// longBody is the size from which a body may not fit in the sockets' buffers.
const longBody = 1 << 20

func (t *transport) Do(request *http.Request) (*http.Response, error) {
	leave, err := t.bucket.Admit(request.Context(), request.Method)
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Header.Set("Accept-Encoding", "identity") // or net/http would unpack a blob whose Content-Encoding is gzip
	if request.Body != nil {
		body := &attemptBody{next: request.Body}
		defer body.end()
		request.Body, request.GetBody = body, nil // the SDK's GetBody would go round this one, and the stall timer
		// A store that refuses a long PUT may hang up on its body, and the response is then lost.
		if request.ContentLength >= longBody && !t.written.Load() {
			request.Header.Set("Expect", "100-continue")
		}
	}
	response, err := t.next.Do(request)
	switch {
	case err != nil:
		leave(0, false)
		if located, ok := errors.AsType[*url.Error](err); ok { // its URL may have a SAS token
			err = located.Err
		}
		return nil, azureerror.Unanswered{Err: err}
	case response.StatusCode >= http.StatusMultipleChoices:
		leave(response.StatusCode, false)
		redact(response, request.URL.Query().Get("sig"))
	case request.Method == http.MethodGet:
		response.Body = leave.OnClose(request.Context(), response.Body)
	default:
		if request.Method == http.MethodPut {
			t.written.Store(true)
		}
		leave(response.StatusCode, true)
	}
	return response, nil
}

// maxErrorBody is how much of an error's body is kept.
const maxErrorBody = 64 << 10

// redact takes a SAS token's signature out of an error's body, which may repeat the request. The SDK puts that body in
// its errors and its log.
func redact(response *http.Response, signature string) {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // the status and the code are in the header
	_ = response.Body.Close()
	text := string(body)
	if signature != "" {
		text = strings.NewReplacer(signature, "REDACTED", url.QueryEscape(signature), "REDACTED").Replace(text)
	}
	response.Body = io.NopCloser(strings.NewReader(text))
}

// An attemptBody is not read once its attempt has ended. The SDK rewinds one body for each attempt, and net/http may
// still be reading it for the one before.
type attemptBody struct {
	mu   sync.Mutex
	next io.Reader // or nil
}

func (b *attemptBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		return 0, io.ErrClosedPipe
	}
	return b.next.Read(p)
}

// Close leaves the body open for the next attempt.
func (*attemptBody) Close() error { return nil }

func (b *attemptBody) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.next = nil
}
