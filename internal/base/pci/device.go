// Package pci reads a host's PCI topology from sysfs, and ranks its NICs by their distance from a GPU or a NUMA node.
// Whatever sysfs does not say counts as unknown, so nothing here fails.
package pci

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Sysfs is the directory where one is mounted.
type Sysfs string

// System is this host's.
const System Sysfs = "/sys"

// UnknownNode stands for a NUMA node that is not known.
const UnknownNode = -1

// A Device is one PCI function.
type Device struct {
	ID   string // such as "0000:18:00.0"
	Node int
	// path has its host bridge, each bridge below that, and itself. It is nil if sysfs lacks the device.
	path  []string
	sysfs Sysfs
}

var hostBridge = regexp.MustCompile(`^pci[0-9a-f]+:[0-9a-f]{2}$`)

// Device looks one up by its bus ID, which may be empty.
func (s Sysfs) Device(id string) Device {
	d := Device{ID: id, Node: UnknownNode, sysfs: s}
	target, err := os.Readlink(d.file(""))
	if err != nil {
		return d
	}
	// A hypervisor's bus may come before the host bridge.
	parts := strings.Split(target, "/")
	if first := slices.IndexFunc(parts, hostBridge.MatchString); first >= 0 {
		d.path = parts[first:]
	}
	if node, err := strconv.Atoi(d.read("numa_node")); err == nil {
		d.Node = node
	}
	return d
}

// GPUs returns NVIDIA's in the order of their bus IDs, even those that this process may not use. So all the processes of
// a host agree on them.
func (s Sysfs) GPUs() (gpus []Device) {
	const nvidia, displayClass = "0x10de", "0x03"
	entries, _ := os.ReadDir(filepath.Join(string(s), "bus/pci/devices"))
	for _, entry := range entries {
		if d := (Device{ID: entry.Name(), sysfs: s}); d.read("vendor") == nvidia && strings.HasPrefix(d.read("class"), displayClass) {
			gpus = append(gpus, s.Device(d.ID))
		}
	}
	return gpus
}

// Known reports whether sysfs has the device.
func (d Device) Known() bool { return d.path != nil }

func (d Device) file(name string) string {
	return filepath.Join(string(d.sysfs), "bus/pci/devices", d.ID, name)
}

func (d Device) read(name string) string {
	text, _ := os.ReadFile(d.file(name))
	return strings.TrimSpace(string(text))
}

// A Distance is how far apart two devices are.
type Distance int

// The distances, from the least.
const (
	SameSwitch Distance = iota
	SameHostBridge
	SameNode
	Unknown
	OtherNode
)

func (d Distance) String() string {
	return [...]string{"same switch", "same host bridge", "same NUMA node", "distance unknown", "other NUMA node"}[d]
}

// DistanceTo returns that to another device.
func (d Device) DistanceTo(other Device) Distance {
	nodesKnown := d.Node != UnknownNode && other.Node != UnknownNode
	switch shared := d.sharedBridges(other); {
	case shared > 1: // a root port has one link, so what divides it is a switch
		return SameSwitch
	case nodesKnown && d.Node != other.Node: // a virtual machine may put every node's devices on one bus
		return OtherNode
	case shared == 1:
		return SameHostBridge
	case nodesKnown:
		return SameNode
	}
	return Unknown
}

// sharedBridges counts those that are above both devices.
func (d Device) sharedBridges(other Device) (n int) {
	for n < min(len(d.path), len(other.path)) && d.path[n] == other.path[n] {
		n++
	}
	return n
}
