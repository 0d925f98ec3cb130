package pci

import (
	"cmp"
	"slices"
)

// enoughGbps about fills a PCIe 5 link of 16 lanes. Memory is not held to fewer NICs than that for the sake of fairness or
// of its node, since one process may have the host to itself.
const enoughGbps = 400

// A NIC is a device with its port's rate, which is zero if it is unknown.
type NIC struct {
	Device
	Gbps float64
}

// A Host has the NICs that one transport may use, and all the GPUs. It does not change.
type Host struct {
	NICs []NIC
	GPUs []Device
	// besideGPU marks the NICs that share a switch with one. The others usually serve storage or management.
	besideGPU []bool
}

// NewHost takes the NICs in the order in which rankings number them.
func NewHost(nics []NIC, gpus []Device) *Host {
	h := &Host{NICs: nics, GPUs: gpus}
	for _, nic := range nics {
		h.besideGPU = append(h.besideGPU, slices.ContainsFunc(gpus, func(gpu Device) bool { return gpu.DistanceTo(nic.Device) == SameSwitch }))
	}
	return h
}

// A Ranking has the index of every NIC once.
type Ranking struct {
	Near   []int // to be used together
	Others []int // from the best spare to the worst
}

// A cost orders NICs. Its most important part is first.
type cost [3]int

// ForGPU ranks the NICs for a GPU's memory. GPUs that have the same nearest NICs divide them evenly.
func (h *Host) ForGPU(gpu Device) Ranking {
	costs := h.costsForGPU(gpu)
	nearest := cheapest(costs)
	rivals := slices.DeleteFunc(slices.Clone(h.GPUs), func(other Device) bool { return !slices.Equal(cheapest(h.costsForGPU(other)), nearest) })
	place := slices.IndexFunc(rivals, func(other Device) bool { return other.ID == gpu.ID })
	if place < 0 {
		return Ranking{nearest, others(costs, nearest)}
	}
	// Bus IDs order NICs as they do GPUs, and names need not.
	slices.SortStableFunc(nearest, func(a, b int) int { return cmp.Compare(h.NICs[a].ID, h.NICs[b].ID) })
	from, to := place*len(nearest)/len(rivals), (place+1)*len(nearest)/len(rivals)
	near := h.takeEnough(slices.Concat(nearest[from:], nearest[:from]), max(to-from, 1))
	return Ranking{near, others(costs, near)}
}

func (h *Host) costsForGPU(gpu Device) (costs []cost) {
	for i, nic := range h.NICs {
		costs = append(costs, cost{int(gpu.DistanceTo(nic.Device)), -gpu.sharedBridges(nic.Device), penalty(!h.besideGPU[i])})
	}
	return costs
}

// ForNode ranks the NICs for host memory on a NUMA node, which may be unknown. Memory has no node until it is
// registered with some NIC, so the first of those for an unknown node is either near or the spare.
func (h *Host) ForNode(node int) Ranking {
	var costs []cost
	for i, nic := range h.NICs {
		costs = append(costs, cost{penalty(node != UnknownNode && nic.Node != UnknownNode && nic.Node != node), penalty(!h.besideGPU[i])})
	}
	nearest := cheapest(costs)
	near := h.takeEnough(slices.Concat(nearest, others(costs, nearest)), len(nearest))
	costs[max(slices.Index(h.besideGPU, true), 0)] = cost{-1}
	return Ranking{near, others(costs, near)}
}

// SpansNodes reports whether the node of host memory makes a difference.
func (h *Host) SpansNodes() bool {
	return slices.ContainsFunc(h.NICs, func(nic NIC) bool { return nic.Node != h.NICs[0].Node })
}

// takeEnough returns the first n of some NICs, and more while they are known to be too slow together.
func (h *Host) takeEnough(nics []int, n int) []int {
	var gbps float64
	for i, nic := range nics {
		if i >= n && (gbps == 0 || gbps >= enoughGbps) {
			return nics[:i]
		}
		gbps += h.NICs[nic].Gbps
	}
	return nics
}

func penalty(applies bool) int {
	if applies {
		return 1
	}
	return 0
}

func (c cost) compare(other cost) int { return slices.Compare(c[:], other[:]) }

func cheapest(costs []cost) (nics []int) {
	least := slices.MinFunc(costs, cost.compare)
	for i, c := range costs {
		if c == least {
			nics = append(nics, i)
		}
	}
	return nics
}

// others orders the NICs that are not near. Ties go on from the last near one, so that neighbours have different spares.
func others(costs []cost, near []int) (nics []int) {
	for step := range costs {
		if i := (near[len(near)-1] + step) % len(costs); !slices.Contains(near, i) {
			nics = append(nics, i)
		}
	}
	slices.SortStableFunc(nics, func(a, b int) int { return costs[a].compare(costs[b]) })
	return nics
}
