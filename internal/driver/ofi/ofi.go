// Package ofi is the NIC driver for libfabric. It uses reliable datagram endpoints and one-sided operations. It is
// written for EFA, and follows whatever other modes a provider asks for.
package ofi

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// Options choose the devices.
type Options struct {
	// Provider is as fi_info prints it. The default is the first that drives a NIC, and never one in software.
	Provider string
	// Domains are the devices. The default is all that the provider has.
	Domains []string
	// Listen is the one address that a provider over IP sockets binds to, unless it is unspecified or there are
	// Domains. The default is loopback. Where a NIC has several addresses, this one is preferred.
	Listen netip.Addr
}

var hardwareProviders = []string{"efa", "verbs;ofi_rxm", "cxi", "opx", "psm2"}

// Open returns at least one device. It fails with errs.ErrNotFound if the library, the provider or a domain is missing.
func Open(options Options) ([]nic.Device, error) {
	l, err := system()
	if err != nil {
		return nil, err
	}
	return l.open(options)
}

func (l *library) open(options Options) ([]nic.Device, error) {
	candidates, err := l.candidates(options)
	if err != nil {
		return nil, err
	}
	defer l.release(candidates)
	chosen, err := choose(candidates, options)
	if err != nil {
		return nil, err
	}
	var devices []nic.Device
	for _, candidate := range chosen {
		device, err := l.openDevice(candidate)
		if err != nil {
			for _, opened := range devices {
				_ = opened.Close()
			}
			return nil, fmt.Errorf("libfabric cannot use %s of %s: %w", candidate.domain, candidate.provider, err)
		}
		devices = append(devices, device)
	}
	return devices, nil
}

// candidates returns those of the first provider that has any.
func (l *library) candidates(options Options) ([]candidate, error) {
	providers := []string{options.Provider}
	switch name := strings.ToLower(options.Provider); name {
	case "":
		providers = hardwareProviders
	case "verbs", "tcp", "net":
		// On their own, the last two use freed memory if an endpoint is closed while a peer is connecting.
		providers = []string{name + ";ofi_rxm"}
	}
	var node, where string
	if overSockets(options.Provider) && len(options.Domains) == 0 && !options.Listen.Unmap().IsUnspecified() {
		node = cmp.Or(options.Listen.Unmap(), netip.AddrFrom4([4]byte{127, 0, 0, 1})).String()
		where = " at " + node
	}
	for _, provider := range providers {
		plain, err := l.find(query{provider, node, false})
		if err != nil {
			return nil, err
		}
		if len(plain) > 0 {
			// A provider that cannot reach GPUs after all may fail in any way, and still serves host memory.
			gpu, _ := l.find(query{provider, node, true})
			return append(plain, gpu...), nil
		}
	}
	return nil, errs.New(errs.ErrNotFound, "libfabric has no device%s with reliable one-sided operations: tried provider %s",
		where, strings.Join(providers, ", "))
}
