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
	d := new(device)
	resources, named, err := d.start(options.Devices)
	// Not every version can be told to leave a device out. A context opens no port, so it is made again with the others.
	if devices, narrowed := withoutOtherInterfaces(resources, options.Listen); err == nil && narrowed && !named {
		_ = d.Close()
		if len(devices) == 0 {
			return nil, errs.New(errs.ErrNotFound, "UCX has only TCP, and not on the interface of the agent's address %s", options.Listen)
		}
		resources, _, err = d.start(devices)
	}
	for _, name := range options.Devices { // UCX passes over one that is missing
		if err == nil && !slices.ContainsFunc(resources, func(r resource) bool { return r.device == name }) {
			err = errs.New(errs.ErrNotFound, "UCX has no device %q that it can use; ucx_info -d lists them, as mlx5_0:1 or eth0", name)
		}
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	var names []string
	for _, r := range resources {
		names = append(names, r.transport+"/"+r.device)
		if r.transport == "tcp" {
			d.tcpPorts++
		}
	}
	d.detail = "version " + lib.version + ", with " + strings.Join(names, ", ")
	return []nic.Device{d}, nil
}

// start makes the context. See configure for named.
func (d *device) start(devices []string) (resources []resource, named bool, err error) {
	var config uintptr
	if err := try("ucp_config_read", lib.configRead, 0, 0, uintptr(unsafe.Pointer(&config))); err != nil {
		return nil, false, fmt.Errorf("one of the UCX_* variables is malformed: %w", err)
	}
	defer call(lib.configRelease, config)
	named, err = configure(config, devices)
	if err != nil {
		return nil, false, err
	}
	params := contextParams{fieldMask: paramFeatures | paramWorkersShared, features: featureTag | featureWakeup, mtWorkersShared: 1}
	err = try("ucp_init", lib.init, apiMajor, apiMinor, uintptr(unsafe.Pointer(&params)), config, uintptr(unsafe.Pointer(&d.context)))
	if errors.Is(err, statusNoDevice) {
		return nil, false, errs.New(errs.ErrNotFound, "UCX has no device among those that UCX_TLS and UCX_NET_DEVICES allow: %w", err)
	} else if err != nil {
		return nil, false, err
	}
	resources, err = d.resources()
	return resources, named, err
}

func (d *device) resources() (all []resource, err error) {
	text, err := printed(func(stream uintptr) { call(lib.contextPrint, d.context, stream) })
	for _, match := range regexp.MustCompile(`(?m)^# +resource \d+.* (\w+)/(\S+)$`).FindAllStringSubmatch(text, -1) {
		all = append(all, resource{match[1], match[2]})
	}
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("UCX %s does not list its devices in the form that is expected", lib.version)
	}
	return all, err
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
