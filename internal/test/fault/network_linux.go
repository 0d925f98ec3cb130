package fault

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A Network is two network namespaces, joined by veth cables. This process is in the near one. On cable n,
// counted from 1, the near address is 10.n.0.1 and the far one 10.n.0.2.
type Network struct{ t testing.TB }

// TwoHosts runs the test again in a child with a network of its own. Only there is ok true.
func TwoHosts(t *testing.T) (n *Network, ok bool) {
	n, ok = newNetwork(t, nil)
	if !ok {
		return nil, false
	}
	for cable := 1; cable <= 2; cable++ {
		n.addCable(cable, "", "far")
	}
	return n, true
}

// Cables is TwoHosts with any number of cables, which can be shaped. A test's child runs beside the tests that follow.
func Cables(t testing.TB, cables int) (n *Network, ok bool) {
	n, ok = newNetwork(t, withTC(t))
	for cable := 1; ok && cable <= cables; cable++ {
		n.addCable(cable, "", "far")
	}
	return n, ok
}

// withTC skips a test if there is no tc. Its result, unless nil, lets later tests run beside this one.
func withTC(t testing.TB) (started func()) {
	if _, err := exec.LookPath("tc"); err != nil {
		Lacks(t, "tc", err)
	}
	if test, ok := t.(*testing.T); ok {
		return test.Parallel
	}
	return nil
}

// newNetwork makes the near and far hosts, with no cable.
func newNetwork(t testing.TB, started func()) (n *Network, ok bool) {
	if _, err := exec.LookPath("ip"); err != nil {
		Lacks(t, "iproute2", err)
	}
	if !inNamespaces(t, unix.CLONE_NEWNET, started) {
		return nil, false
	}
	if err := unix.Mount("none", "/run", "tmpfs", 0, ""); err != nil {
		Lacks(t, "right to mount in a user namespace", err)
	}
	n = &Network{t}
	n.IP("netns add far", "link set lo up", "-n far link set lo up")
	return n, true
}

// addCable joins two hosts, which get the addresses 10.cable.0.1 and 10.cable.0.2. The near host's name is empty.
func (n *Network) addCable(cable int, first, second string) {
	prefixes := []string{"", "-n " + second + " "}
	if first != "" {
		prefixes[0] = "-n " + first + " "
	}
	if err := run("ip", fmt.Sprintf("%slink add cable%d type veth peer name cable%[2]d netns %s", prefixes[0], cable, second)); err != nil {
		Lacks(n.t, "veth", err)
	}
	// Without ARP, a cable that is cut swallows packets, as a partition does.
	for side, prefix := range prefixes {
		n.IP(fmt.Sprintf("%saddress add 10.%d.0.%d/24 dev cable%[2]d", prefix, cable, side+1),
			fmt.Sprintf("%slink set cable%d address 02:00:00:00:00:0%[2]d arp off up", prefix, cable))
	}
}

// AddStranger leads a cable to a third host, and calls listen there. The far host keeps its address, on a network of its own.
func (n *Network) AddStranger(cable int, listen func()) {
	name, address := fmt.Sprint("cable", cable), fmt.Sprintf("10.%d.0.2/24", cable)
	n.IP("netns add stranger", "-n far link set "+name+" netns stranger", "-n far link add "+name+" up type veth peer name stub", "-n far link set stub up")
	for _, host := range []string{"far", "stranger"} {
		n.IP("-n "+host+" address add "+address+" dev "+name, "-n "+host+" link set "+name+" up")
	}
	n.on("stranger", listen)
}

func run(program, arguments string) error {
	if out, err := exec.Command(program, strings.Fields(arguments)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, arguments, err, out)
	}
	return nil
}

// IP runs the ip command with each of the given lines, on the near host.
func (n *Network) IP(commands ...string) {
	n.t.Helper()
	for _, command := range commands {
		Check(n.t, run("ip", command))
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

// Shape has both ends of a cable send through a token bucket, which is described in tc's words.
func (n *Network) Shape(cable int, bucket string) {
	n.ShapeFar(cable, bucket)
	n.shape("", cable, bucket)
}

// ShapeFar is Shape for only what the far host sends.
func (n *Network) ShapeFar(cable int, bucket string) { n.shape("-n far", cable, bucket) }

func (n *Network) shape(host string, cable int, bucket string) {
	if err := run("tc", fmt.Sprintf("%s qdisc replace dev cable%d root handle 1: tbf %s", host, cable, bucket)); err != nil {
		Lacks(n.t, "tbf", err)
	}
}

// Carried returns the bytes that a cable has carried, in both directions.
func (*Network) Carried(cable int) int {
	_, line, _ := strings.Cut(string(Must(os.ReadFile("/proc/thread-self/net/dev"))), fmt.Sprintf("cable%d:", cable))
	fields := strings.Fields(line)
	return Must(strconv.Atoi(fields[0])) + Must(strconv.Atoi(fields[8]))
}

// OnFar calls listen on the far host. Sockets that it makes stay there, and so do the connections that they accept.
func (n *Network) OnFar(listen func()) { n.on("far", listen) }

func (n *Network) on(host string, call func()) {
	runtime.LockOSThread() // a thread that does not get back stays locked, and ends with its goroutine
	here, there := Must(os.Open("/proc/thread-self/ns/net")), Must(os.Open("/run/netns/"+host))
	Check(n.t, unix.Setns(int(there.Fd()), unix.CLONE_NEWNET))
	call()
	Check(n.t, errors.Join(unix.Setns(int(here.Fd()), unix.CLONE_NEWNET), here.Close(), there.Close()))
	runtime.UnlockOSThread()
}
