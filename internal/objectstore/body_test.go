package objectstore

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// The request leaves a reader behind, as net/http does when the response comes before the body has gone.
func TestABodyIsNotReadOnceItsRequestHasReturned(t *testing.T) {
	source, feed := io.Pipe()
	u := Upload{content: store.Content{Size: 100, Open: func(context.Context, int64, int64) io.ReadCloser { return io.NopCloser(source) }}}
	refused := errors.New("refused")
	var left io.Reader
	sent := Begin(func() error {
		return u.send(Context(t), 0, 100, func(_ context.Context, body io.ReadSeeker) error {
			left = body
			Begin(func() error { return ErrOf(body.Read(make([]byte, 1))) })
			Eventually(t, "the read", func() bool { return GoroutinesIn("io.(*pipe).read") > 0 })
			return refused
		})
	})
	Eventually(t, "the read", func() bool { return GoroutinesIn("io.(*pipe).read") > 0 })
	WantPending(t, sent, "the request")
	Must(feed.Write([]byte{1}))
	Check(t, feed.Close())
	WantError(t, Await(t, sent, "the request"), refused)
	WantError(t, ErrOf(left.Read(make([]byte, 1))), errBodyDetached)
}
