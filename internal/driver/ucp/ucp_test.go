package ucp

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var loopback = netip.MustParseAddr("127.0.0.1")

// open returns a device on some of UCX's transports. Its TCP keeps to loopback.
func open(t *testing.T, transports string, devices ...string) nic.Device {
	t.Helper()
	nictest.NeedUCX(t)
	t.Setenv("UCX_TLS", transports)
	t.Setenv("UCX_NET_DEVICES", "all")
	found, err := Open(Options{Devices: devices, Listen: loopback})
	Check(t, err)
	if detail := found[0].Info().Detail; strings.Count(detail, "tcp/") != strings.Count(detail+",", "tcp/lo,") && !nictest.Emulated() {
		t.Fatalf("UCX would listen beyond loopback: %s", detail)
	}
	return found[0]
}

func TestContract(t *testing.T) {
	nictest.NeedUCX(t)
	for _, transports := range []string{"tcp", "shm"} {
		t.Run(transports, func(t *testing.T) {
			nictest.Run(t, func(t *testing.T) (a, b nic.Device) { return open(t, transports), open(t, transports) })
		})
	}
}

func TestNICContract(t *testing.T) {
	nictest.NeedNIC(t)
	devices := nictest.OneUCXDevice()
	if devices != nil {
		devices = append(devices, "lo")
	}
	nictest.Run(t, func(t *testing.T) (a, b nic.Device) {
		d := open(t, "ib,tcp", devices...) // as by default between hosts
		return d, d
	})
}
