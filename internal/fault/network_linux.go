package fault

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/testkit"
)

// A Network is two network namespaces, joined by two veth cables. This process is in the near one. On cable n,
// which is 1 or 2, the near address is 10.n.0.1 and the far one 10.n.0.2.
type Network struct{ t *testing.T }

// TwoHosts runs the test again in a child with a network of its own. Only there is ok true.
func TwoHosts(t *testing.T) (n *Network, ok bool) {
	if _, err := exec.LookPath("ip"); err != nil {
		Lacks(t, "iproute2", err)
	}
	if !inNamespaces(t, unix.CLONE_NEWNET) {
		return nil, false
	}
	if err := unix.Mount("none", "/run", "tmpfs", 0, ""); err != nil {
		Lacks(t, "right to mount in a user namespace", err)
	}
	n = &Network{t}
	n.IP("netns add far", "link set lo up", "-n far link set lo up")
	for cable := 1; cable <= 2; cable++ {
		if out, err := exec.Command("ip", strings.Fields(fmt.Sprintf("link add cable%d type veth peer name cable%[1]d netns far", cable))...).CombinedOutput(); err != nil {
			Lacks(t, "veth", fmt.Errorf("%w: %s", err, out))
		}
		// Without ARP, a cable that is cut swallows packets, as a partition does.
		for side, prefix := range []string{"", "-n far "} {
			n.IP(fmt.Sprintf("%saddress add 10.%d.0.%d/24 dev cable%[2]d", prefix, cable, side+1),
				fmt.Sprintf("%slink set cable%d address 02:00:00:00:00:0%[2]d arp off up", prefix, cable))
		}
	}
	return n, true
}

// IP runs the ip command with each of the given lines, on the near host.
func (n *Network) IP(commands ...string) {
	n.t.Helper()
	for _, command := range commands {
		if out, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			n.t.Fatalf("ip %s: %v: %s", command, err, out)
		}
	}
}

// Far makes a command run on the far host.
func (*Network) Far(command *exec.Cmd) *exec.Cmd {
	command.Path, command.Args = Must(exec.LookPath("ip")), append([]string{"ip", "netns", "exec", "far", command.Path}, command.Args[1:]...)
	return command
}

// Cut makes a cable lose every packet, in both directions, until Heal.
func (n *Network) Cut(cable int) {
	n.IP(fmt.Sprintf("-n far link set cable%d address 02:00:00:00:00:ff", cable))
}

// Heal undoes Cut.
func (n *Network) Heal(cable int) {
	n.IP(fmt.Sprintf("-n far link set cable%d address 02:00:00:00:00:0%[1]d", cable))
}
