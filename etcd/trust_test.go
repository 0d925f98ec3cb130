package etcd_test

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A peer reaches named shares whichever side has dialed, so being listed must not stand in for the secret.
func TestAnAgentWithASecretTakesNoKeyFromTheDirectory(t *testing.T) {
	t.Parallel()
	dir := open(t, configFor(etcdtest.Start(t, 1)))
	unguarded := join(t, dir, "unguarded")
	guarded := newAgent(t, "guarded", ferry.Config{Directory: dir, Secret: []byte("known to one of them")})
	WantError(t, ErrOf(guarded.Connect(Context(t), "unguarded")), ferry.ErrDenied, "secret")
	WantError(t, ErrOf(unguarded.Connect(Context(t), "guarded")), ferry.ErrDenied, "secret")
}
