package verbs

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func run(t *testing.T, command string) {
	t.Helper()
	words := strings.Fields(command)
	if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
}

func hasEvent(context uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: at[ibvContext](context).asyncFD, Events: unix.POLLIN}}, 0)
	return n > 0
}

func TestNICWhosePortGoesDown(t *testing.T) {
	if os.Getenv("RDMA_VM") != "1" {
		t.Skip("adds a device, so it runs only under .ci/rdma-vm")
	}
	run(t, "ip link add spare0 up type veth peer name spare1")
	defer run(t, "ip link delete spare0")
	run(t, "ip link set spare1 up")
	run(t, "rdma link add spare type rxe netdev spare0")
	defer run(t, "rdma link delete spare")

	options := Options{Devices: []string{"spare"}, GID: -1}
	d := Must(Open(options))[0].(*device)
	defer func() { Check(t, d.Close()) }()
	unwatched := Must(openDevice.create(d.port.Load().handle))
	defer closeDevice.call(unwatched)

	run(t, "ip link set spare0 down")
	Eventually(t, "the port's event", func() bool { return hasEvent(unwatched) })
	Eventually(t, "the driver to take it", func() bool { return !hasEvent(d.context) })
	WantError(t, ErrOf(Open(options)), errs.ErrNotFound, "spare: the port is down")
}
