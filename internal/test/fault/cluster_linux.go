package fault

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A Cluster is hosts named node0, node1 and so on, with a switch for each rail. On rail r, counted from 0, host h has
// the interface ethr at 10.r.0.h+1. Its name leads to eth0. This process is on the switches' host, at 10.0.0.254.
type Cluster struct {
	t testing.TB
	// Bin is a directory with the program "on HOST COMMAND...", which runs a shell's command there, as ssh does.
	Bin string
}

const onHost = `#!/bin/sh
host=$1; shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
`

// NewCluster runs the test again in a child with a network of its own. Only there is ok true. Each link has that rate, in
// tc's units, so that the processor is not what limits it.
func NewCluster(t testing.TB, hosts, rails int, rate string) (c *Cluster, ok bool) {
	for _, program := range []string{"tc", "unshare", "hostname"} {
		if _, err := exec.LookPath(program); err != nil {
			Lacks(t, program, err)
		}
	}
	if _, ok := newNetwork(t, nil); !ok {
		return nil, false
	}
	c = &Cluster{t, t.TempDir()}
	Check(t, os.WriteFile(filepath.Join(c.Bin, "on"), []byte(onHost), 0o700))
	names, switches := "127.0.0.1 localhost\n", ""
	for rail := range rails {
		switches += fmt.Sprintf("link add switch%d up type bridge\n", rail)
	}
	if err := runLines("ip", "", switches+"address add 10.0.0.254/24 dev switch0"); err != nil {
		Lacks(t, "bridges", err)
	}
	for host := range hosts {
		name := fmt.Sprint("node", host)
		names += fmt.Sprintf("10.0.0.%d %s\n", host+1, name)
		cables, addresses, shapes := "netns add "+name+"\n", "link set lo up\n", ""
		for rail := range rails {
			cables += fmt.Sprintf("link add %s-%d up master switch%[2]d type veth peer name eth%[2]d netns %[1]s\n", name, rail)
			addresses += fmt.Sprintf("address add 10.%d.0.%d/24 dev eth%[1]d\nlink set eth%[1]d up\n", rail, host+1)
			shapes += shape(fmt.Sprint("eth", rail), rate)
		}
		Check(t, runLines("ip", "", cables))
		Check(t, runLines("ip", name, addresses))
		if err := runLines("tc", name, shapes); err != nil {
			Lacks(t, "tbf", err)
		}
	}
	Check(t, unix.Mount(TempFile(t, "hosts", names), "/etc/hosts", "", unix.MS_BIND, ""))
	return c, true
}

func shape(device, rate string) string {
	return fmt.Sprintf("qdisc replace dev %s root tbf rate %s burst 128k latency 100ms\n", device, rate)
}

func runLines(program, host, lines string) error {
	command := exec.Command(program, "-batch", "-")
	if host != "" {
		command = exec.Command(program, "-n", host, "-batch", "-")
	}
	command.Stdin = strings.NewReader(lines)
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}

// Slow gives what a host sends on a rail another rate.
func (c *Cluster) Slow(host string, rail int, rate string) {
	Check(c.t, runLines("tc", host, shape(fmt.Sprint("eth", rail), rate)))
}

// SlowInbound limits what a host receives on a rail, which otherwise only the senders' rates do.
func (c *Cluster) SlowInbound(host string, rail int, rate string) {
	Check(c.t, runLines("tc", "", shape(fmt.Sprint(host, "-", rail), rate)))
}

// Sent returns the bytes that the switch has had from a host on a rail.
func (c *Cluster) Sent(host string, rail int) (bytes int64) {
	_, counters, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/net/dev"))), fmt.Sprint(host, "-", rail, ":"))
	Must(fmt.Sscan(counters, &bytes))
	return bytes
}

// Cut makes the switch drop a host's packets on a rail. Its link stays up.
func (c *Cluster) Cut(host string, rail int) {
	Check(c.t, runLines("ip", "", fmt.Sprintf("link set %s-%d nomaster", host, rail)))
}
