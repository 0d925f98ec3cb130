package ofi

import (
	"os"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/dl"
)

// versionDMABuf is the newest version of the interface that the driver asks for, and the first with dma-bufs.
const versionDMABuf = 1<<16 | 20

// A library holds the few functions that libfabric exports. The rest are in its objects' tables.
type library struct {
	version                            uint32
	getinfo, dupinfo, freeinfo, fabric uintptr
}

// settings are in the environment only while libfabric starts, which is when it reads them.
var settings = []struct {
	name, value string
	forced      bool // otherwise the user's value stands
}{
	// A cached registration has every right, may cover more than was asked for, and outlives its closing.
	{"FI_MR_CACHE_MAX_COUNT", "0", true},
	{"FI_MR_CACHE_MONITOR", "disabled", true},
	{"FI_EFA_MR_CACHE_ENABLE", "0", true},
	// Both would install signal handlers.
	{"IPATH_NO_BACKTRACE", "1", true},
	{"FI_EFA_ENABLE_SHM_TRANSFER", "0", true},
	// An endpoint has one peer, and its messages are empty.
	{"FI_UNIVERSE_SIZE", "4", false},
	{"FI_OFI_RXM_BUFFER_SIZE", "256", false},
	{"FI_OFI_RXM_MSG_RX_SIZE", "128", false},
	// A poller spins for this many microseconds on a request to connect, before ofi_rxm looks at it.
	{"FI_OFI_RXM_CM_PROGRESS_INTERVAL", "1000", false},
}

var system = sync.OnceValues(func() (*library, error) { return load("libfabric.so.1") })

// startupEnvironment returns the variables to set while libfabric starts.
func startupEnvironment() map[string]string {
	values := make(map[string]string)
	for _, setting := range settings {
		if setting.forced || !isSet(setting.name) {
			values[setting.name] = setting.value
		}
	}
	// Before Linux 5.13 or rdma-core 35, EFA aborts a process that forks, unless it is told. Being told, it fails with huge pages.
	if !slices.ContainsFunc([]string{"FI_EFA_FORK_SAFE", "FI_EFA_USE_HUGE_PAGE", "RDMAV_HUGEPAGES_SAFE"}, isSet) {
		values["FI_EFA_FORK_SAFE"] = "1"
	}
	return values
}

func load(file string) (*library, error) {
	defer dl.Starting(startupEnvironment())()
	// The default versions of the symbols agree with each other on the layout of an info.
	var l library
	var version uintptr
	if err := dl.Load(file, dl.Symbols{
		"fi_version": &version, "fi_getinfo": &l.getinfo, "fi_dupinfo": &l.dupinfo, "fi_freeinfo": &l.freeinfo,
		"fi_fabric": &l.fabric,
	}, nil); err != nil {
		return nil, errs.New(errs.ErrNotFound, "%w", err)
	}
	l.version = min(uint32(call(version)), versionDMABuf)
	// The first search starts the library and all of its providers, whatever it finds.
	_, _ = l.find(query{provider: "none"})
	return &l, nil
}

func isSet(name string) bool {
	_, set := os.LookupEnv(name)
	return set
}

// setForVerbs sets variables for good, since they are read for every endpoint.
func setForVerbs(gpu bool) {
	keep := func(name, value string) {
		if os.Getenv(name) != value {
			_ = os.Setenv(name, value)
		}
	}
	keep("FI_OFI_RXM_USE_SRX", "1") // see doorbell.go
	if gpu {
		keep("MLX5_SCATTER_TO_CQE", "0") // or the CPU would deliver small reads, and crash on a GPU's memory
	}
}

func (l *library) free(list *info) { call(l.freeinfo, address(list)) }
