package pci_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/pci"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/pcitest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// rankings returns each GPU's near NICs and spare, and then those of nodes 0, 1 and unknown.
func rankings(t *testing.T, h *pcitest.Host) (lines []string) {
	var nics []pci.NIC
	for _, info := range h.NICs {
		nics = append(nics, pci.NIC{Device: h.Sysfs.Device(info.PCI), Gbps: info.Gbps})
	}
	host := pci.NewHost(nics, h.Sysfs.GPUs())
	add := func(r pci.Ranking) {
		if all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Near, r.Others)))); len(all) != len(nics) || len(r.Near)+len(r.Others) != len(nics) {
			t.Errorf("%v does not have each of %d NICs once", r, len(nics))
		}
		line := strings.Trim(fmt.Sprint(r.Near), "[]")
		if len(r.Others) > 0 {
			line += fmt.Sprint(" +", r.Others[0])
		}
		lines = append(lines, line)
	}
	for _, id := range h.GPUs {
		add(host.ForGPU(h.Sysfs.Device(id)))
	}
	for _, node := range []int{0, 1, pci.UnknownNode} {
		add(host.ForNode(node))
	}
	return lines
}

func TestRankings(t *testing.T) {
	dgx, p5 := pcitest.DGXH100(t), pcitest.P5(t)
	unlisted := *dgx
	unlisted.GPUs = []string{"", "0000:ff:00.0"}
	twoSockets := pcitest.New(t)
	for node := range 2 {
		twoSockets.AddNIC([]string{"pci0000:00"}, nic.Info{PCI: pcitest.Port(0, 8+node), Gbps: 100}, node)
		twoSockets.AddGPU([]string{"pci0000:00"}, pcitest.Port(0, 4+node), 1-node)
	}
	const compute = "0 3 4 5 6 9 10 11 +1"
	for name, c := range map[string]struct {
		host *pcitest.Host
		want string
	}{
		"DGX H100": {dgx, "0 +3, 3 +4, 4 +5, 5 +0, 6 +9, 9 +10, 10 +11, 11 +6, 0 3 4 5 +1, 6 9 10 11 +0, " + compute},
		"p5": {p5, "0 1 2 3 +4, 4 5 6 7 +8, 8 9 10 11 +12, 12 13 14 15 +0, 16 17 18 19 +20, 20 21 22 23 +24, 24 25 26 27 +28, 28 29 30 31 +16, " +
			"0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 +16, 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 +0, 0 1 2"},
		"a flat VM":                   {pcitest.FlatVM(t, 4, 4), "0 +1, 1 +2, 2 +3, 3 +0, 0 1 2 3, 0 1 2 3, 0 1 2 3"},
		"more GPUs than NICs":         {pcitest.FlatVM(t, 4, 2), "0 +1, 0 +1, 1 +0, 1 +0, 0 1, 0 1, 0 1"},
		"more NICs than GPUs":         {pcitest.FlatVM(t, 2, 5), "0 1 +2, 2 3 4 +0, 0 1 2 3 4"},
		"a container on a DGX":        {dgx.Only("mlx5_1", "mlx5_3", "mlx5_4"), "1 +2, 1 +2, 2 +1, 1 +2, 1 +2, 2 +1, 2 +1, 2 +1, 1 2 +0, 1 2 +0, 1 2 +0"},
		"a pod with another's EFAs":   {p5.Only("rdmap96s0", "rdmap97s0", "rdmap98s0", "rdmap99s0"), "0 1 2 3, 0 1 2 3, 1 2 3 0, 1 2 3 0"},
		"GPUs that sysfs lacks":       {&unlisted, compute + ", " + compute},
		"a slow NIC on each of nodes": {twoSockets, "1 +0, 0 +1, 0 1, 1 0, 0 1"},
	} {
		if got := strings.Join(rankings(t, c.host), ", "); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, c.want)
		}
	}
}

func TestOnlyGPUsAreListed(t *testing.T) {
	h := pcitest.FlatVM(t, 3, 0)
	h.Set(h.GPUs[0], "class", "0x068000\n") // an NVSwitch
	h.Set(h.GPUs[1], "vendor", "0x1a03\n")  // the BMC's display
	if gpus := h.Sysfs.GPUs(); len(gpus) != 1 || gpus[0].ID != h.GPUs[2] {
		t.Errorf("got %v", gpus)
	}
	if gpus := pci.Sysfs(t.TempDir()).GPUs(); gpus != nil {
		t.Errorf("an empty sysfs has %v", gpus)
	}
}
