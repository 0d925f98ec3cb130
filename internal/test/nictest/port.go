package nictest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Command runs a command whose words have spaces between.
func Command(t testing.TB, command string) {
	t.Helper()
	words := strings.Fields(command)
	if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
}

// SpareLink gives the guest a pair of interfaces for the test to break: spare0, at 203.0.113.1/25, and spare1.
func SpareLink(t *testing.T) {
	if os.Getenv("RDMA_VM") != "1" {
		t.Skip("adds a device, so it runs only under .ci/rdma-vm")
	}
	Command(t, "ip link add spare0 up type veth peer name spare1")
	t.Cleanup(func() { Command(t, "ip link delete spare0") })
	Command(t, "ip link set spare1 up")
	Command(t, "ip address add 203.0.113.1/25 dev spare0")
	Eventually(t, "the link", func() bool { return string(Must(os.ReadFile("/sys/class/net/spare0/operstate"))) == "up\n" })
}

// WatchPort returns a function that runs a command, and checks the device's next event.
func WatchPort(t *testing.T, device nic.Device) (wantEvent func(command string, want nic.PortEvent)) {
	events := make(chan nic.PortEvent, 64)
	t.Cleanup(device.Watch(func(e nic.PortEvent) { events <- e }))
	return func(command string, want nic.PortEvent) {
		t.Helper()
		Command(t, command)
		if got := Await(t, events, "an event after "+command); got != want {
			t.Fatalf("after %s: %v, and not: %v", command, got, want)
		}
	}
}
