package ucp

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
)

// forced are the settings that the guarantees need. The site's others stand.
var forced = [][2]string{
	{"RCACHE_ENABLE", "n"},        // a cached registration outlives its closing
	{"ADAPTIVE_PROGRESS", "n"},    // or ucp_worker_create would read from TCP connections: see ports.go
	{"UNIFIED_MODE", "n"},         // peers' hosts may differ
	{"ADDRESS_VERSION", "v2"},     // both ends need the same
	{"KEEPALIVE_INTERVAL", "inf"}, // the engine has heartbeats
	{"WARN_INVALID_CONFIG", "n"},  // few hosts have all of usable
	{"TCP_CONN_NB", "y"},          // no call may wait on the peer
	{"MM_ERROR_HANDLING", "y"},    // or endpoints that report a peer's failure avoid shared memory

	// UCX's software copies in segments of 8 KiB, which halves its speed. Both ends must have the same sizes.
	{"TCP_TX_SEG_SIZE", "264K"},
	{"TCP_RX_SEG_SIZE", "264K"},
	{"MM_SEG_SIZE", "32K"},
	{"MM_FIFO_SIZE", "64"},
	{"MM_RX_BUFS_GROW", "128"},
}

// smaller are settings whose defaults suit a worker with many peers. Each of Ferry's has one, and would pin 40 MB for
// each RDMA port. They stand unless a variable with such a name is set.
var smaller = [][2]string{{"RX_QUEUE_LEN", "512"}, {"RX_BUFS_GROW", "128"}, {"TX_BUFS_GROW", "128"}}

// usable are the transports on which destroying a worker stops its peer's operations, each followed by the aliases that
// include it. On the others, such as cma, xpmem and cuda_ipc, a peer that wakes up can still reach this side's memory.
var usable = [][]string{
	{"rc_mlx5", "ib", "rc", "rc_x"},
	{"rc_verbs", "ib", "rc", "rc_v"},
	{"dc_mlx5", "ib", "dc", "dc_x"},
	{"ud_mlx5", "ib", "ud", "ud_x"},
	{"ud_verbs", "ib", "ud", "ud_v"},
	{"posix", "mm", "sm", "shm"},
	{"sysv", "mm", "sm", "shm"},
	{"tcp"},
}

// narrowTransports returns the usable part of a value of UCX_TLS.
func narrowTransports(asked string) (string, error) {
	list, except := strings.CutPrefix(asked, "^")
	named := strings.Split(strings.ReplaceAll(list, `\`, ""), ",")
	var chosen []string
	for _, names := range usable {
		if list == "all" || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(named, name) }) != except {
			chosen = append(chosen, names[0])
		}
	}
	if len(chosen) == 0 {
		return "", errs.New(errs.ErrNotFound, "UCX_TLS=%s has none of rc, dc, ud, posix, sysv and tcp", asked)
	}
	// Reliable connections are set up by datagrams.
	if slices.ContainsFunc(chosen, func(name string) bool { return strings.Contains(name, "c_") }) {
		for _, datagrams := range []string{"ud_mlx5", "ud_verbs"} {
			if !slices.Contains(chosen, datagrams) {
				chosen = append(chosen, datagrams+":aux")
			}
		}
	}
	return strings.Join(chosen, ","), nil
}

// A resource is a transport on one of UCX's devices.
type resource struct{ transport, device string }

// withoutOtherInterfaces returns the devices that remain if TCP keeps to the agent's address, and whether any has gone.
func withoutOtherInterfaces(resources []resource, listen netip.Addr) (devices []string, narrowed bool) {
	own := netwatch.Find(listen).Name
	if listen.IsLoopback() {
		own = "lo"
	}
	for _, r := range resources {
		if r.transport == "tcp" && r.device != own && !listen.IsUnspecified() {
			narrowed = true
		} else {
			devices = append(devices, r.device)
		}
	}
	return devices, narrowed
}

// configure changes what UCX has read from its variables and files. It reports whether the devices to use have been named.
func configure(config uintptr, devices []string) (named bool, err error) {
	text, err := printed(func(stream uintptr) { call(lib.configPrint, config, stream, 0, printConfig) })
	if err != nil {
		return false, err
	}
	asked := make(map[string]string)
	for _, match := range regexp.MustCompile(`(?m)^UCX_(\w+)=(.*)$`).FindAllStringSubmatch(text, -1) {
		asked[match[1]] = match[2]
	}
	transports, err := narrowTransports(asked["TLS"])
	if err != nil {
		return false, err
	}
	list := cmp.Or(strings.Join(devices, ","), asked["NET_DEVICES"])
	settings := append([][2]string{{"TLS", transports}, {"NET_DEVICES", list}}, forced...)
	if asked["RNDV_THRESH"] == "intra:auto,inter:auto" { // which on TCP is just above a chunk, so that none would be zero-copy
		settings = append(settings, [2]string{"RNDV_THRESH", "32K"})
	}
	for _, setting := range smaller {
		if !slices.ContainsFunc(os.Environ(), regexp.MustCompile(`^UCX_\w*`+setting[0]+"=").MatchString) {
			settings = append(settings, [2]string{"IB_" + setting[0], setting[1]})
		}
	}
	for _, setting := range settings {
		name, value := []byte(setting[0]+"\x00"), []byte(setting[1]+"\x00")
		if err := try("ucp_config_modify", lib.configModify, config, uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&value[0]))); err != nil {
			return false, fmt.Errorf("UCX_%s=%q: %w", setting[0], setting[1], err)
		}
	}
	return list != "all" && !strings.HasPrefix(list, "^"), nil
}
