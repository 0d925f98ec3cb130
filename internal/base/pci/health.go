package pci

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// This file reads the settings that slow a device's DMA.

// A Link is the speed and width of one. Each is zero if it is unknown.
type Link struct {
	GTs   float64 // for each lane
	Lanes int
}

func (l Link) String() string { return fmt.Sprintf("%g GT/s x%d", l.GTs, l.Lanes) }

// Link returns the device's link as it is now, and the best that the device supports.
func (d Device) Link() (current, best Link) { return d.link("current"), d.link("max") }

func (d Device) link(which string) (l Link) {
	speed, _, _ := strings.Cut(d.read(which+"_link_speed"), " ") // "32.0 GT/s PCIe", or "Unknown"
	l.GTs, _ = strconv.ParseFloat(speed, 64)
	// A function with no link of its own may report all ones.
	if lanes, _ := strconv.Atoi(d.read(which + "_link_width")); lanes <= 32 {
		l.Lanes = lanes
	}
	return l
}

// Translated reports whether an IOMMU translates the device's DMA, as opposed to passing it through or being off.
func (d Device) Translated() bool { return strings.HasPrefix(d.read("iommu_group/type"), "DMA") }

// Redirectors returns the switch ports between two devices whose Access Control Services send peer-to-peer traffic up to
// the root complex. Only root can read that setting, and known is false if some port's could not be read.
func (d Device) Redirectors(other Device) (ports []string, known bool) {
	if d.DistanceTo(other) != SameSwitch {
		return nil, true
	}
	known = true
	shared := d.sharedBridges(other)
	for _, path := range [][]string{d.path, other.path} {
		if shared >= len(path)-1 {
			continue
		}
		// Below the port at which the two paths part, traffic can only go up anyway.
		port := Device{ID: path[shared], sysfs: d.sysfs}
		config, _ := os.ReadFile(port.file("config"))
		known = known && len(config) >= extendedCapabilities
		if redirects(config) {
			ports = append(ports, port.ID)
		}
	}
	return ports, known
}

// These are from the PCI Express Base Specification.
const (
	extendedCapabilities = 0x100 // where their list starts in configuration space
	acsCapability        = 0x0d
	acsControl           = 6           // that register's offset in the capability
	acsRedirects         = 1<<2 | 1<<3 // of peer-to-peer requests, and of completions
)

func redirects(config []byte) bool {
	at := extendedCapabilities
	for range len(config) / 4 { // in case the list has a loop
		if at < extendedCapabilities || at+acsControl+2 > len(config) {
			break
		}
		header := binary.LittleEndian.Uint32(config[at:])
		if header&0xffff == acsCapability {
			return binary.LittleEndian.Uint16(config[at+acsControl:])&acsRedirects != 0
		}
		at = int(header>>20) &^ 3
	}
	return false
}
