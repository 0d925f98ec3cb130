package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/pci"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// This file has the checks of where NICs and GPUs are, and of the settings that slow them.

const (
	noNICs = "there is no NIC on the PCI bus to use"
	// fullMTU is the most that InfiniBand and RoCE have.
	fullMTU = 4096
)

// hardware is what earlier checks have found.
type hardware struct {
	sysfs        pci.Sysfs
	nics         []nic.Info // of the first transport that has any
	nicTransport ferry.Transport
	gpus         []cuda.Device
}

// A Placement is the NICs that one kind of memory would use.
type Placement struct {
	Memory   string   `json:"memory"`
	NICs     []string `json:"nics"`
	Distance string   `json:"distance"` // from a GPU to those
	Spare    string   `json:"spare"`
}

// findings gather a check's warnings, with each remedy once.
type findings struct{ causes, remedies []string }

func (f *findings) add(subjects []string, cause, remedy string) {
	if len(subjects) > 0 {
		f.causes, f.remedies = append(f.causes, cause+": "+strings.Join(subjects, ", ")), append(f.remedies, remedy)
	}
}

func (f *findings) or(fine Result) Result {
	if f.causes == nil {
		return fine
	}
	return warning(errors.New(strings.Join(f.causes, "; ")), strings.Join(f.remedies, " "))
}

// host returns nil unless sysfs has some of the NICs.
func (h *hardware) host() *pci.Host {
	var nics []pci.NIC
	for _, info := range h.nics {
		nics = append(nics, pci.NIC{Device: h.sysfs.Device(info.PCI), Gbps: info.Gbps})
	}
	if !slices.ContainsFunc(nics, pci.NIC.Known) {
		return nil
	}
	return pci.NewHost(nics, h.sysfs.GPUs())
}

func (h *hardware) placement(memory string, ranking pci.Ranking) Placement {
	p := Placement{Memory: memory}
	for _, i := range ranking.Near {
		p.NICs = append(p.NICs, h.nics[i].Name)
	}
	if len(ranking.Others) > 0 {
		p.Spare = h.nics[ranking.Others[0]].Name
	}
	return p
}

func gpuName(gpu cuda.Device) string { return fmt.Sprintf("GPU %d", gpu.Ordinal) }

func (ch *checker) topology(context.Context) Result {
	host := ch.host()
	if host == nil {
		return skipped(noNICs)
	}
	var far, unplaced []string
	for _, gpu := range ch.gpus {
		device := ch.sysfs.Device(gpu.BusID)
		ranking := host.ForGPU(device)
		p, distance := ch.placement(gpuName(gpu)+" at "+gpu.BusID, ranking), device.DistanceTo(host.NICs[ranking.Near[0]].Device)
		p.Distance = distance.String()
		ch.report.Placements = append(ch.report.Placements, p)
		if distance != pci.SameSwitch {
			far = append(far, gpuName(gpu))
		}
	}
	anywhere := "host memory"
	if host.SpansNodes() {
		nodes := make(map[int]bool)
		for _, c := range host.NICs {
			nodes[c.Node] = true
		}
		delete(nodes, pci.UnknownNode)
		for _, node := range slices.Sorted(maps.Keys(nodes)) {
			ch.report.Placements = append(ch.report.Placements, ch.placement(fmt.Sprint("NUMA node ", node), host.ForNode(node)))
		}
		anywhere = "other host memory"
		if hostmem.Node(make([]byte, 1)) == pci.UnknownNode {
			unplaced = []string{"get_mempolicy fails"}
		}
	}
	ch.report.Placements = append(ch.report.Placements, ch.placement(anywhere, host.ForNode(pci.UnknownNode)))

	var f findings
	f.add(far, "no NIC is known to share a PCIe switch with", "Traffic through the CPU is slower. Give a container the NICs beside its GPUs "+
		"(nvidia-smi topo -m shows them as PIX or PXB). A virtual machine may only be hiding its switches.")
	f.add(unplaced, "host memory cannot use its own NUMA node's NICs", "Docker's default seccomp profile allows that call only with CAP_SYS_NICE.")
	return f.or(works("found %d NICs and %d GPUs on the PCI bus", len(host.NICs), len(ch.gpus)))
}

func (ch *checker) pcie(context.Context) Result {
	host := ch.host()
	if host == nil {
		return skipped(noNICs)
	}
	var slow, translated, redirecting []string
	examine := func(name string, d pci.Device, isSlow func(current, best pci.Link) bool) {
		if current, best := d.Link(); current.Lanes > 0 && isSlow(current, best) {
			slow = append(slow, fmt.Sprintf("%s (%v, of %v)", name, current, best))
		}
		if d.Translated() {
			translated = append(translated, name)
		}
	}
	for i, c := range host.NICs {
		examine(ch.nics[i].Name, c.Device, func(current, best pci.Link) bool {
			degraded := current.Lanes < best.Lanes || (current.GTs > 0 && current.GTs < best.GTs)
			return degraded && (c.Gbps == 0 || current.GTs*float64(current.Lanes) <= c.Gbps*portsOfCard(host, c))
		})
	}
	acs := "ACS redirects none between a GPU and its NICs"
	for _, gpu := range ch.gpus {
		device := ch.sysfs.Device(gpu.BusID)
		// An idle GPU lowers its link's speed to save power, so only the width says anything.
		examine(gpuName(gpu), device, func(current, best pci.Link) bool { return current.Lanes < best.Lanes })
		for _, i := range host.ForGPU(device).Near {
			ports, known := device.Redirectors(host.NICs[i].Device)
			redirecting = append(redirecting, ports...)
			if !known {
				acs = "only root can see whether ACS redirects any"
			}
		}
	}
	slices.Sort(redirecting)

	var f findings
	f.add(slow, "PCIe links are below their best", "Reseat the card, or move it to a slot of its own generation and width (lspci -vv shows LnkCap and LnkSta).")
	f.add(slices.Compact(redirecting), "ACS sends traffic between a GPU and its NIC up to the CPU, at the switch ports",
		"Unless virtual machines need it, turn ACS off in the firmware, or boot with pci=disable_acs_redir= and those ports.")
	f.add(translated, "an IOMMU translates the DMA of", "On x86, boot with iommu=pt: GPUDirect RDMA may otherwise be slow, or fail.")
	return f.or(works("sysfs shows no slow link, and no IOMMU that translates DMA; %s", acs))
}

// portsOfCard counts the NICs that share one's link.
func portsOfCard(host *pci.Host, c pci.NIC) (ports float64) {
	card, _, _ := strings.Cut(c.ID, ".")
	for _, other := range host.NICs {
		if strings.HasPrefix(other.ID, card) {
			ports++
		}
	}
	return ports
}

func (ch *checker) ports(context.Context) Result {
	if ch.host() == nil {
		return skipped(noNICs)
	}
	var fastest float64
	for _, info := range ch.nics {
		fastest = max(fastest, info.Gbps)
	}
	var slow, small []string
	for _, info := range ch.nics {
		if info.Gbps > 0 && info.Gbps < fastest {
			slow = append(slow, fmt.Sprintf("%s (%g)", info.Name, info.Gbps))
		}
		if info.MTU > 0 && info.MTU < fullMTU {
			small = append(small, fmt.Sprintf("%s (%d)", info.Name, info.MTU))
		}
	}
	var f findings
	f.add(slow, fmt.Sprintf("ports run at under the others' %g Gb/s", fastest), "Memory that is near a slow port gets its speed. Check the cable and the switch, or leave the port out.")
	f.add(small, fmt.Sprintf("ports have an MTU under %d", fullMTU), "For RoCE, give the interfaces and the switches an MTU of at least 4200.")
	return f.or(works("no port is known to be slower than another, or to have an MTU under %d", fullMTU))
}

// gpuDirect shares each GPU's memory, since only registering shows whether NICs can reach it.
func (ch *checker) gpuDirect(context.Context) Result {
	if ch.nics == nil || ch.gpus == nil {
		return skipped("it needs a GPU and a NIC")
	}
	const remedy = "Copies are staged through host memory. For dma-buf, use NVIDIA's open kernel modules, Linux 5.12 and rdma-core 34 or later. " +
		"Or load nvidia-peermem."
	agent, err := ferry.NewAgent(agentName, ferry.Config{Transports: []ferry.Transport{ch.nicTransport}})
	if err != nil {
		return skipped(err.Error())
	}
	defer agent.Close()
	for _, gpu := range ch.gpus {
		if err := shareGPU(agent, gpu.Ordinal); err != nil {
			return warning(fmt.Errorf("%s: %w", gpuName(gpu), err), remedy)
		}
	}
	return works("NICs have registered each GPU's memory, for peers to read and write")
}

// shareGPU returns why peers could not read and write its memory zero-copy.
func shareGPU(agent *ferry.Agent, ordinal int) error {
	region, err := sampleOnGPU(agent, ordinal)
	if err != nil {
		return err
	}
	share, err := agent.Share(region.All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write})
	if err == nil {
		err = share.Fallback()
	}
	return errors.Join(err, region.Close())
}
