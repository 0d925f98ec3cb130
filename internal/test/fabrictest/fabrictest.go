// Package fabrictest is for tests that use libfabric's tcp provider in place of a NIC. It is separate from nictest,
// which the driver's own tests import.
package fabrictest

import (
	"net/netip"
	"os"
	"testing"

	"github.com/ferry-xfer/ferry/internal/driver/ofi"
	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Need skips the test if the provider cannot be opened.
func Need(t testing.TB) {
	t.Helper()
	probe(t)
}

// NeedReads also skips it if the provider is too old for RDMA reads. Under .ci/libfabric that fails it instead.
func NeedReads(t testing.TB) {
	t.Helper()
	switch why := probe(t).UnsafeReads; {
	case why != nil && os.Getenv("FERRY_TEST_FABRIC_READS") != "":
		t.Fatal(why)
	case why != nil:
		t.Skipf("%v; run the test under .ci/libfabric", why)
	}
}

func probe(t testing.TB) (info nic.Info) {
	t.Helper()
	devices, err := ofi.Open(ofi.Options{Provider: "tcp", Listen: netip.MustParseAddr("127.0.0.1")})
	if err != nil {
		Lacks(t, "libfabric with its tcp provider", err)
	}
	for _, device := range devices {
		info = device.Info()
		Check(t, device.Close())
	}
	return info
}
