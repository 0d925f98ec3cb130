package objectstore

import (
	"context"
	"net/http"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Azure's SDK drops, and does not close, a response that comes as its request is cancelled.
func TestADroppedResponseGivesUpItsPlace(t *testing.T) {
	b := Closing(t, Must(NewBucket(nil, Config{})))
	Must(b.Admit(Context(t), http.MethodGet))(http.StatusServiceUnavailable, false) // which leaves room for one
	ctx, cancel := context.WithCancel(Context(t))
	Must(b.Admit(ctx, http.MethodGet)).OnClose(ctx, http.NoBody)

	soon, stop := context.WithTimeout(Context(t), throttleTime/2)
	defer stop()
	next := Begin(func() error { return ErrOf(b.Admit(soon, http.MethodGet)) })
	WantPending(t, next, "the next attempt")
	cancel()
	Check(t, Await(t, next, "the next attempt"))
}
