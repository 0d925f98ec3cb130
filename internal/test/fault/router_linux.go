package fault

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// FarHost is the address of the host behind a Router.
const FarHost = "10.2.0.2"

// A Router is a network namespace between the near host, where this process is, and a far one. What it drops is
// lost on the way, so neither host's TCP is told.
type Router struct{ network *Network }

// ThreeHosts runs the test or benchmark again in a child with a network of its own. Only there is ok true. A test's
// child mostly waits, so it runs beside the tests that follow.
func ThreeHosts(t testing.TB) (r *Router, ok bool) {
	n, ok := newNetwork(t, withTC(t))
	if !ok {
		return nil, false
	}
	n.IP("netns add router")
	n.addCable(1, "", "router")
	n.addCable(2, "router", "far")
	n.IP("route add default via 10.1.0.2", "-n far route add default via 10.2.0.1")
	r = &Router{n}
	n.on("router", func() { Check(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)) })
	return r, true
}

// OnFar is [Network.OnFar].
func (r *Router) OnFar(listen func()) { r.network.OnFar(listen) }

// SetCongestionControl has new connections use a congestion control, such as "cubic", in place of the machine's own.
func (r *Router) SetCongestionControl(name string) {
	for _, route := range []string{"route change default via 10.1.0.2", "-n far route change default via 10.2.0.1"} {
		if err := run("ip", route+" congctl "+name); err != nil {
			Lacks(r.network.t, name, err)
		}
	}
}

// Shape passes so many bytes a second each way, and drops what would wait for longer than queue.
func (r *Router) Shape(rate int, queue time.Duration) {
	for cable := 1; cable <= 2; cable++ {
		const command = "-n router qdisc replace dev cable%d root tbf rate %dbps burst %d latency %dus"
		if err := run("tc", fmt.Sprintf(command, cable, rate, max(rate/1000, 4096), queue.Microseconds())); err != nil {
			Lacks(r.network.t, "tbf", err)
		}
	}
}

// Unshape undoes Shape.
func (r *Router) Unshape() {
	for cable := 1; cable <= 2; cable++ {
		Check(r.network.t, run("tc", fmt.Sprintf("-n router qdisc delete dev cable%d root", cable)))
	}
}

// Outage drops every packet for d. It returns the most that this can have lasted, which is more on a busy machine.
func (r *Router) Outage(d time.Duration) time.Duration {
	began := time.Now()
	r.network.IP("-n router rule add blackhole")
	time.Sleep(d - time.Since(began))
	r.network.IP("-n router rule delete blackhole")
	return time.Since(began)
}

// BlackHole drops every packet of the connection that has this port on the near host, for good.
func (r *Router) BlackHole(port int) {
	for _, match := range []string{"from 10.1.0.1 sport", "to 10.1.0.1 dport"} {
		r.network.IP(fmt.Sprintf("-n router rule add %s %d blackhole", match, port))
	}
}

// Ports returns the near host's ports of its established connections to a port of the far one, in order.
func (r *Router) Ports(far int) (ports []int) {
	table := Must(os.ReadFile("/proc/thread-self/net/tcp"))
	for _, match := range regexp.MustCompile(fmt.Sprintf(`:(\w{4}) 0200020A:%04X 01 `, far)).FindAllSubmatch(table, -1) {
		ports = append(ports, int(Must(strconv.ParseUint(string(match[1]), 16, 16))))
	}
	slices.Sort(ports)
	return ports
}
