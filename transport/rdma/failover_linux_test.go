package rdma_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/transport/rdma"
)

// A cable is a veth pair in a subnet of its own, with a Soft-RoCE device at each end.
type cable int

func (c cable) netdev(end int) string { return fmt.Sprintf("cable%d_%d", c, end) }
func (c cable) device(end int) string { return "rxe_" + c.netdev(end) }

func (c cable) plug(t *testing.T) {
	nictest.Command(t, "ip link add "+c.netdev(0)+" up type veth peer name "+c.netdev(1))
	t.Cleanup(func() { nictest.Command(t, "ip link delete "+c.netdev(0)) })
	c.lower(t, false)
	c.silence(t, false)
	for end := range 2 {
		nictest.Command(t, fmt.Sprintf("ip address add 192.0.2.%d/28 dev %s", 16*int(c)+end+1, c.netdev(end)))
		// Soft-RoCE spins in the kernel while veth refuses its packets, which a qdisc hides. And it destroys a queue pair only
		// once ARP has given up on that one's packets, which takes 3 s by default.
		nictest.Command(t, "tc qdisc add dev "+c.netdev(end)+" root pfifo limit 10000")
		Check(t, os.WriteFile("/proc/sys/net/ipv4/neigh/"+c.netdev(end)+"/retrans_time_ms", []byte("20"), 0))
		nictest.Command(t, "rdma link add "+c.device(end)+" type rxe netdev "+c.netdev(end))
	}
}

// lower takes one end down, and so the other's carrier. It starts no command, which would be slow enough to count.
func (c cable) lower(t *testing.T, down bool) {
	socket, request := Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)), Must(unix.NewIfreq(c.netdev(1)))
	defer func() { Check(t, unix.Close(socket)) }()
	Check(t, unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, request))
	request.SetUint16(request.Uint16() | unix.IFF_UP)
	if down {
		request.SetUint16(request.Uint16() &^ unix.IFF_UP)
	}
	Check(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

// silence has both ends drop what they receive, as the kernel does with packets from its own addresses.
func (c cable) silence(t *testing.T, silent bool) {
	accept := []byte("1")
	if silent {
		accept = []byte("0")
	}
	for end := range 2 {
		Check(t, os.WriteFile("/proc/sys/net/ipv4/conf/"+c.netdev(end)+"/accept_local", accept, 0))
	}
}

func TestNICFailover(t *testing.T) {
	nictest.NeedNIC(t)
	if !nictest.Emulated() {
		t.Skip("breaks links, so it runs only under .ci/rdma-vm")
	}
	a, b := cable(0), cable(1)
	a.plug(t)
	b.plug(t)
	agent := func(name string, devices ...string) *ferry.Agent {
		return conformance.NewAgent(t, name, harness(rdma.Options{Devices: devices}, ferry.TCP()).Config())
	}
	owner := agent("owner", b.device(1), a.device(1)) // in the other order, so that only subnets can match them
	p := conformance.Connect(t, agent("initiator", a.device(0), b.device(0)), owner.Ticket())
	p.Owner = owner

	const size = 1 << 20
	ours, theirs, contents, writes := make([]byte, size), make([]byte, size), [][]byte{Noise(1, size), Noise(2, size)}, 0
	remote, local := p.Remote(theirs), p.Local(ours)
	// write calls during while its copy is under way.
	write := func(during func()) (took time.Duration, zeroCopy bool) {
		p.Ctx, writes = Context(t), writes+1
		WantBytes(t, theirs, ours) // nothing has come late
		copy(ours, contents[writes%2])
		began, request := time.Now(), p.Start(remote.All(), local.All(), fmt.Sprint(writes))
		during()
		p.WantNotification(fmt.Sprint(writes))
		took = time.Since(began)
		WantBytes(t, theirs, ours)
		Check(t, request.Wait())
		return took, request.Fallback() == nil
	}
	awaitBothRails := func() (took time.Duration) {
		Eventually(t, "a write by both rails", func() (zeroCopy bool) {
			sent := []int{packetsSent(a.device(0)), packetsSent(b.device(0))}
			took, zeroCopy = write(func() {})
			least := min(packetsSent(a.device(0))-sent[0], packetsSent(b.device(0))-sent[1])
			return zeroCopy && p.Peer.Fallback() == nil && least > 200
		})
		return took
	}

	t.Logf("a write takes %v", awaitBothRails().Round(time.Millisecond))
	for _, c := range []struct {
		name   string
		fail   func(cable, *testing.T, bool)
		cables []cable
		path   string
	}{
		{"one link down", cable.lower, []cable{a}, "rdma"},
		{"one link silent", cable.silence, []cable{b}, "rdma"},
		{"both links down", cable.lower, []cable{a, b}, "tcp"},
		{"both links silent", cable.silence, []cable{a, b}, "tcp"},
	} {
		set := func(failed bool) {
			for _, each := range c.cables {
				c.fail(each, t, failed)
			}
		}
		first, _ := write(func() { set(true) })
		times := []time.Duration{first}
		Eventually(t, c.name+" to be left out", func() bool {
			leftOut := strings.Contains(fmt.Sprint(p.Peer.Fallback()), c.cables[0].device(0)) && p.Peer.Path() == c.path
			took, zeroCopy := write(func() {})
			times = append(times, took)
			return leftOut && zeroCopy
		})
		cause, repaired := p.Peer.Fallback(), time.Now()
		set(false)
		awaitBothRails()
		t.Logf("%s: the longest write took %v, and both rails were in use %v after the repair (%v)",
			c.name, slices.Max(times).Round(time.Millisecond), time.Since(repaired).Round(time.Millisecond), cause)
	}
}
