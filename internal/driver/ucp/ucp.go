// Package ucp drives UCX through libucp, as a [nic.Device].
//
// A device is a context, with all the NICs that UCX chooses. A queue is a worker with one endpoint. UCX cannot cancel a
// send, so the only way to take memory back is to destroy the worker, and no two queues share one.
//
// The driver uses only tagged messages. UCX's own put and get will not do: its keys allow every access, and where it
// emulates them it takes a peer's word for an address, and aborts the process if a reader goes away (ucp/rma/rma_sw.c).
package ucp

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// Options choose what UCX may use.
type Options struct {
	// Devices, if there are any, take the place of UCX_NET_DEVICES.
	Devices []string
	// Listen is the agent's address. Unless devices are named, UCX's TCP keeps to its interface.
	Listen netip.Addr
}

type device struct {
	nic.Watchers // UCX tells of no port events
	context      uintptr
	detail       string
	tcpPorts     int // that each worker opens
	locals       nic.Locals[registration]
}

// Open returns one device.
func Open(options Options) ([]nic.Device, error) {
	if err := load(); err != nil {
		return nil, err
	}
	var config uintptr
	if err := try("ucp_config_read", lib.configRead, 0, 0, uintptr(unsafe.Pointer(&config))); err != nil {
		return nil, fmt.Errorf("one of the UCX_* variables is malformed: %w", err)
	}
	defer call(lib.configRelease, config)
	if err := configure(config, options); err != nil {
		return nil, err
	}
	d := new(device)
	params := contextParams{fieldMask: paramFeatures | paramWorkersShared, features: featureTag | featureWakeup, mtWorkersShared: 1}
	err := try("ucp_init", lib.init, apiMajor, apiMinor, uintptr(unsafe.Pointer(&params)), config, uintptr(unsafe.Pointer(&d.context)))
	if errors.Is(err, statusNoDevice) {
		return nil, errs.New(errs.ErrNotFound, "UCX has no device among those that UCX_TLS and UCX_NET_DEVICES allow: %w", err)
	} else if err != nil {
		return nil, err
	}
	if err := d.describe(options.Devices); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return []nic.Device{d}, nil
}

var resourceLine = regexp.MustCompile(`(?m)^# +resource \d+.* (\w+/\S+)$`)

// describe lists what UCX may use. It fails if a device that was named is missing, which UCX would pass over.
func (d *device) describe(named []string) error {
	text, err := printed(func(stream uintptr) { call(lib.contextPrint, d.context, stream) })
	if err != nil {
		return err
	}
	var resources []string // such as tcp/eth0
	for _, match := range resourceLine.FindAllStringSubmatch(text, -1) {
		resources = append(resources, match[1])
	}
	if len(resources) == 0 {
		return fmt.Errorf("UCX %s does not list its devices in the form that is expected", lib.version)
	}
	d.tcpPorts = strings.Count(" "+strings.Join(resources, " "), " tcp/")
	d.detail = "version " + lib.version + ", with " + strings.Join(resources, ", ")
	for _, name := range named {
		if !slices.ContainsFunc(resources, func(r string) bool { return strings.HasSuffix(r, "/"+name) }) {
			return errs.New(errs.ErrNotFound, "UCX has no device %q that it can use; ucx_info -d lists them, as mlx5_0:1 or eth0", name)
		}
	}
	return nil
}

func (d *device) Info() nic.Info {
	return nic.Info{
		Name: "ucx", Detail: d.detail,
		MaxSegments: 1, MaxReadSegments: 1, MaxMessage: 1 << 30,
		Delivers: true, KeysOutliveClose: true, Manual: true,
	}
}

func (d *device) Close() error {
	if d.context != 0 {
		call(lib.cleanup, d.context)
		d.context = 0
	}
	return nil
}
