// Package fabrictest is for tests that use libfabric's tcp provider in place of a NIC. It is separate from nictest,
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
