package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/ofi"
	"github.com/ferry-xfer/ferry/internal/driver/verbs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/transport/fabric"
	"github.com/ferry-xfer/ferry/transport/rdma"
)

// A nicLibrary is one of the two ways to use RDMA NICs.
type nicLibrary struct {
	name      string
	open      func() ([]nic.Device, error)
	transport func(devices []string) ferry.Transport
	named     []string // the devices in the settings
	// The remedies for finding no device, and for one that moves no bytes.
	ifAbsent, ifBroken string
}

func (ch *checker) rdma(ctx context.Context) Result { return ch.tryNICs(ctx, libibverbs(ch.Settings)) }

func (ch *checker) fabric(ctx context.Context) Result { return ch.tryNICs(ctx, libfabric(ch.Settings)) }

// NICs lists those that rdma or fabric would use. only makes that transport for one of them.
func NICs(s *settings.Settings, transport string) (found []nic.Info, only func(name string) ferry.Transport, err error) {
	library := libibverbs(s)
	if transport == settings.Fabric {
		library = libfabric(s)
	}
	found, err = listDevices(library.open)
	return found, func(name string) ferry.Transport { return library.transport([]string{name}) }, err
}

func libibverbs(s *settings.Settings) nicLibrary {
	options := s.RDMAOptions()
	return nicLibrary{
		name: "libibverbs", named: options.Devices,
		open: func() ([]nic.Device, error) {
			driver := verbs.Options{Devices: options.Devices, GID: -1, TrafficClass: options.TrafficClass, BestEffort: options.BestEffort, ServiceLevel: options.ServiceLevel}
			if options.GIDIndex != nil {
				driver.GID = *options.GIDIndex
			}
			return verbs.Open(driver)
		},
		transport: func(devices []string) ferry.Transport {
			options := options
			options.Devices = devices
			return rdma.New(options)
		},
		ifAbsent: "For InfiniBand or RoCE, install libibverbs with its providers (Debian: ibverbs-providers), bring a port up, and give " +
			"a container /dev/infiniband. " + settings.RDMADevices + " and " + settings.GID + ", if set, must name what this host has.",
		ifBroken: "Choose another address with " + settings.GID + " (ibv_devinfo -v lists them), or leave the port out of " + settings.RDMADevices + ".",
	}
}

func libfabric(s *settings.Settings) nicLibrary {
	options := s.FabricOptions()
	return nicLibrary{
		name: "libfabric", named: options.Devices,
		open: func() ([]nic.Device, error) {
			return ofi.Open(ofi.Options{Provider: options.Provider, Domains: options.Devices})
		},
		transport: func(devices []string) ferry.Transport {
			return fabric.New(fabric.Options{Provider: options.Provider, Devices: devices})
		},
		ifAbsent: "For EFA, install libfabric with that provider, and give a container /dev/infiniband. " +
			settings.FabricProvider + " and " + settings.FabricDevices + ", if set, must name what fi_info lists.",
		ifBroken: "For EFA, the security group must allow all traffic to and from itself. Or leave the device out of " + settings.FabricDevices + ".",
	}
}

// tryNICs tries each device alone, so that a broken one is named, and none
// hides behind the others.
func (ch *checker) tryNICs(ctx context.Context, library nicLibrary) Result {
	devices, err := listDevices(library.open)
	if errors.Is(err, ferry.ErrLimit) {
		return warning(err, raiseLockedMemory)
	} else if err != nil {
		return absent(err, library.ifAbsent)
	}
	if ch.nics == nil {
		ch.nics, ch.nicTransport = devices, library.transport(library.named)
	}
	var described []string
	var fallback error
	config := ch.Settings.Client(ch.Log)
	config.SocketDir = ""
	for _, device := range devices {
		described = append(described, fmt.Sprintf("%s (%s)", device.Name, device.Detail))
		chosen := library.named // to name a lone domain would let a provider in software leave loopback
		if len(devices) > 1 {
			chosen = []string{device.Name}
		}
		config.Transports = []ferry.Transport{library.transport(chosen)}
		trial, err := betweenTwoAgents(ctx, config)
		if err != nil {
			remedy := library.ifBroken
			if errors.Is(err, ferry.ErrLimit) {
				remedy = raiseLockedMemory
			}
			return warning(fmt.Errorf("%s has %s, but two agents cannot copy through it: %w", library.name, described[len(described)-1], err), remedy)
		}
		if fallback == nil {
			fallback = trial.fallback
		}
	}
	result := works("%s has %s; between two agents on each, %s", library.name, strings.Join(described, ", "), verified)
	if fallback != nil {
		result.Detail += "; the NIC could not reach the share zero-copy: " + fallback.Error()
		if errors.Is(fallback, ferry.ErrLimit) {
			result.Remedy = raiseLockedMemory
		}
	}
	return result
}

func listDevices(open func() ([]nic.Device, error)) (found []nic.Info, err error) {
	devices, err := open()
	for _, device := range devices {
		found = append(found, device.Info())
		err = errors.Join(err, device.Close())
	}
	return found, err
}
