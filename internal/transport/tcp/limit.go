package tcp

import (
	"io/fs"
	"math"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
)

// This file limits a link's lanes. How many of them it gets depends on what they gain.

const (
	// Even a small host gains from minBulkLanes on a long link, where the kernel's window limits each connection.
	minBulkLanes, maxBulkLanes = 4, 32
	// laneMegabits is the least that a lane is taken to carry in a second. Some clouds hold each connection to it.
	laneMegabits = 5000
)

var (
	quota  = sync.OnceValue(func() float64 { return cgroup.Cores(os.DirFS("/")) })
	speeds sync.Map // megabits a second, by local address
)

// MaxLanes allows the first lane, and a bulk lane for each further core that the interface has the speed for. That leaves a
// core to small requests, even if the peer has more.
func (Transport) MaxLanes(conn net.Conn) int {
	cores, megabits := min(float64(runtime.GOMAXPROCS(0)), quota()), 0
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok && cores > minBulkLanes && !local.IP.IsLoopback() {
		megabits = speedAt(local.IP)
	}
	return 1 + bulkLanesFor(cores, megabits)
}

// bulkLanesFor takes a speed of zero for one that is not known.
func bulkLanesFor(cores float64, megabits int) int {
	lanes := int(math.Ceil(cores)) - 1
	if megabits > 0 {
		lanes = min(lanes, megabits/laneMegabits)
	}
	return min(max(lanes, minBulkLanes), maxBulkLanes)
}

func speedAt(ip net.IP) (megabits int) {
	if known, ok := speeds.Load(ip.String()); ok {
		return known.(int)
	}
	interfaces, _ := net.Interfaces() // if they cannot be listed, the speed is not known
	for _, i := range interfaces {
		if speed := speedOf(os.DirFS("/sys/class/net"), i.Name); speed > 0 && hasAddress(i, ip) {
			megabits = speed
		}
	}
	speeds.Store(ip.String(), megabits)
	return megabits
}

// speedOf believes only a device. A container's veth claims 10 Gb/s, whatever is behind it.
func speedOf(interfaces fs.FS, name string) (megabits int) {
	if _, err := fs.Stat(interfaces, name+"/device"); err != nil {
		return 0
	}
	text, _ := fs.ReadFile(interfaces, name+"/speed")
	megabits, _ = strconv.Atoi(strings.TrimSpace(string(text)))
	return max(megabits, 0)
}

func hasAddress(i net.Interface, ip net.IP) bool {
	addresses, _ := i.Addrs()
	for _, address := range addresses {
		if prefix, ok := address.(*net.IPNet); ok && prefix.IP.Equal(ip) {
			return true
		}
	}
	return false
}
