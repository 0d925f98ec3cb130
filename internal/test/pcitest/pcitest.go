// Package pcitest generates the sysfs trees of hosts with GPUs and NICs. Bus IDs and names follow the makers' manuals.
package pcitest

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/pci"
	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A Host is a generated tree, with what the drivers would say of it.
type Host struct {
	Sysfs pci.Sysfs
	GPUs  []string   // bus IDs
	NICs  []nic.Info // only Name, PCI and Gbps
	t     testing.TB
}

// New returns a host with no devices.
func New(t testing.TB) *Host {
	h := &Host{Sysfs: pci.Sysfs(t.TempDir()), t: t}
	Check(t, os.MkdirAll(filepath.Join(string(h.Sysfs), "bus/pci/devices"), 0o755))
	return h
}

// ID returns that of a function on the first device of a bus.
func ID(bus, function int) string { return fmt.Sprintf("0000:%02x:00.%d", bus, function) }

// Port returns the ID of a switch's downstream port.
func Port(bus, port int) string { return fmt.Sprintf("0000:%02x:%02x.0", bus, port) }

// rootPort returns the path to one below a host bridge of its own.
func rootPort(bus int) []string { return []string{fmt.Sprintf("pci0000:%02x", bus), Port(bus, 1)} }

// below returns the path to a downstream port of a switch. The switch takes the two buses after its root port's.
func below(bus, port int) []string { return append(rootPort(bus), ID(bus+1, 0), Port(bus+2, port)) }

// add makes a device and the bridges above it.
func (h *Host) add(bridges []string, id string, node int) {
	path := append(slices.Clone(bridges), id)
	Check(h.t, os.MkdirAll(filepath.Join(string(h.Sysfs), "devices", filepath.Join(path...)), 0o755))
	for i := 1; i < len(path); i++ {
		err := os.Symlink("../../../devices/"+filepath.Join(path[:i+1]...), filepath.Join(string(h.Sysfs), "bus/pci/devices", path[i]))
		if !os.IsExist(err) {
			Check(h.t, err)
		}
	}
	h.Set(id, "numa_node", strconv.Itoa(node)+"\n")
}

// AddGPU adds one below the given bridges, of which the first is a host bridge.
func (h *Host) AddGPU(bridges []string, id string, node int) {
	h.add(bridges, id, node)
	h.Set(id, "vendor", "0x10de\n")
	h.Set(id, "class", "0x030200\n")
	h.GPUs = append(h.GPUs, id)
}

// AddNIC is like AddGPU.
func (h *Host) AddNIC(bridges []string, info nic.Info, node int) {
	h.add(bridges, info.PCI, node)
	h.NICs = append(h.NICs, info)
}

// Set writes one of a device's files.
func (h *Host) Set(id, name, text string) {
	file := filepath.Join(string(h.Sysfs), "bus/pci/devices", id, name)
	Check(h.t, os.MkdirAll(filepath.Dir(file), 0o755))
	Check(h.t, os.WriteFile(file, []byte(text), 0o644))
}

// SetACS gives a port a configuration space in which the ACS capability follows another, and has that control register.
func (h *Host) SetACS(port string, control uint16) {
	config := make([]byte, 4096)
	binary.LittleEndian.PutUint32(config[0x100:], 0x148<<20|1<<16|0x01)
	binary.LittleEndian.PutUint32(config[0x148:], 1<<16|0x0d)
	binary.LittleEndian.PutUint16(config[0x14c:], 0x7f) // all that it could do
	binary.LittleEndian.PutUint16(config[0x14e:], control)
	h.Set(port, "config", string(config))
}

// Only returns the host as a container sees it: sysfs has every device, but only the named NICs can be opened.
func (h *Host) Only(names ...string) *Host {
	container := *h
	container.NICs = slices.DeleteFunc(slices.Clone(h.NICs), func(info nic.Info) bool { return !slices.Contains(names, info.Name) })
	return &container
}

// DGXH100 has eight GPUs, each on a switch with one NIC. Each socket also has a card with two ports for storage and
// management, which are as fast.
func DGXH100(t testing.TB) *Host {
	h := New(t)
	for number, bus := range []int{0x18, 0x29, 0x29, 0x40, 0x4f, 0x5e, 0x9a, 0xaa, 0xaa, 0xc0, 0xce, 0xdc} {
		info, node := nic.Info{Name: fmt.Sprint("mlx5_", number), PCI: ID(bus, 0), Gbps: 400}, number/6
		if port := number%6 - 1; port == 0 || port == 1 {
			info.PCI = ID(bus, port)
			h.AddNIC(rootPort(bus-1), info, node)
			continue
		}
		h.AddNIC(below(bus-3, 0), info, node)
		h.AddGPU(below(bus-3, 1), ID(bus+3, 0), node)
	}
	return h
}

// P5 is AWS's p5.48xlarge. It has eight GPUs, each on a switch with four EFAs.
func P5(t testing.TB) *Host {
	h := New(t)
	for gpu := range 8 {
		bus := 0x53 + 0x11*gpu
		for port := range 4 {
			efa := bus - 4 + port
			h.AddNIC(below(bus-15, port), nic.Info{Name: fmt.Sprintf("rdmap%ds0", efa), PCI: ID(efa, 0), Gbps: 100}, gpu/4)
		}
		h.AddGPU(below(bus-15, 4), ID(bus, 0), gpu/4)
	}
	return h
}

// FlatVM has all its devices on one bus, and no NUMA nodes.
func FlatVM(t testing.TB, gpus, nics int) *Host {
	h, bus := New(t), []string{"pci0000:00"}
	for i := range gpus {
		h.AddGPU(bus, Port(0, 4+i), pci.UnknownNode)
	}
	for i := range nics {
		h.AddNIC(bus, nic.Info{Name: fmt.Sprint("mlx5_", i), PCI: Port(0, 16+i), Gbps: 400}, pci.UnknownNode)
	}
	return h
}
