// Package fabrictest is for tests that stand libfabric's tcp provider in for a card. It is apart from cardtest,
// which the driver's own tests import.
package fabrictest

import (
	"net/netip"
	"testing"

	"github.com/ferry-xfer/ferry/internal/driver/ofi"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Need skips the test if the provider cannot be opened.
func Need(t testing.TB) {
	t.Helper()
	devices, err := ofi.Open(ofi.Options{Provider: "tcp", Listen: netip.MustParseAddr("127.0.0.1")})
	if err != nil {
		Lacks(t, "libfabric with its tcp provider", err)
	}
	for _, device := range devices {
		Check(t, device.Close())
	}
}
