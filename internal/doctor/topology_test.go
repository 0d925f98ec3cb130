package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/pcitest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
	"github.com/ferry-xfer/ferry/store/cuda"
)

func checkerOn(t *testing.T, h *pcitest.Host) *checker {
	ch := newChecker(t, nil)
	ch.sysfs, ch.nics = h.Sysfs, h.NICs
	for i, id := range h.GPUs {
		ch.gpus = append(ch.gpus, cuda.Device{Ordinal: i, BusID: id})
	}
	return ch
}

func (ch *checker) wantPlacements(t *testing.T, want ...string) {
	t.Helper()
	ch.topology(t.Context())
	for _, line := range want {
		if !slices.ContainsFunc(ch.report.Placements, func(p Placement) bool { return fmt.Sprint(p) == line }) {
			t.Errorf("%v lacks %s", ch.report.Placements, line)
		}
	}
}

func TestTheTableOfNICs(t *testing.T) {
	dgx := pcitest.DGXH100(t)
	checkerOn(t, dgx).wantPlacements(t, "{GPU 5 at 0000:c3:00.0 [mlx5_9] same switch mlx5_10}", "{NUMA node 1 [mlx5_6 mlx5_9 mlx5_10 mlx5_11]  mlx5_0}")
	container := checkerOn(t, dgx.Only("mlx5_0", "mlx5_3"))
	container.gpus = container.gpus[1:3]
	container.want(t, "topology", Warning, "switch with: GPU 2", "nvidia-smi topo")
	container.gpus = container.gpus[:1]
	container.want(t, "topology", Works, "2 NICs and 1 GPUs")
	checkerOn(t, pcitest.FlatVM(t, 2, 2)).wantPlacements(t, "{GPU 1 at 0000:00:05.0 [mlx5_1] same host bridge mlx5_0}", "{host memory [mlx5_0 mlx5_1]  }")

	software := checkerOn(t, dgx)
	software.nics = []nic.Info{{Name: "rxe0"}}
	for _, name := range []string{"topology", "pcie", "ports"} {
		software.want(t, name, Skipped, "no NIC")
	}
}

func TestWhatSlowsPCIe(t *testing.T) {
	h := pcitest.DGXH100(t)
	ch, gpu, card := checkerOn(t, h), h.GPUs[0], h.NICs[0].PCI
	nicPort, gpuPort := pcitest.Port(0x17, 0), pcitest.Port(0x17, 1)
	ch.gpus = ch.gpus[:1]
	link := func(id, speed, width string) {
		h.Set(id, "max_link_speed", "32.0 GT/s PCIe\n")
		h.Set(id, "max_link_width", "16\n")
		h.Set(id, "current_link_speed", speed+"\n")
		h.Set(id, "current_link_width", width+"\n")
	}
	link(gpu, "2.5 GT/s PCIe", "16") // it is idle
	link(card, "32.0 GT/s PCIe", "16")
	link(h.NICs[3].PCI, "Unknown", "255")
	h.Set(card, "iommu_group/type", "identity\n")
	h.Set(nicPort, "config", string(make([]byte, 64))) // all that others may read
	ch.want(t, "pcie", Works, "only root")
	h.SetACS(nicPort, 0x01) // source validation
	h.SetACS(gpuPort, 0)
	h.SetACS(pcitest.Port(0x15, 1), 0x1d) // the root port is not between them
	ch.want(t, "pcie", Works, "ACS redirects none")

	link(card, "16.0 GT/s PCIe", "16")
	ch.nics[0].Gbps = 200
	ch.want(t, "pcie", Works)
	ch.nics[0].Gbps = 400
	link(gpu, "32.0 GT/s PCIe", "8")
	h.SetACS(nicPort, 0x1d)
	h.Set(card, "iommu_group/type", "DMA-FQ\n")
	ch.want(t, "pcie", Warning, "mlx5_0 (16 GT/s x16, of 32 GT/s x16), GPU 0 (32 GT/s x8, of", "switch ports: "+nicPort+";", "DMA of: mlx5_0", "iommu=pt")
}

func TestWhatSlowsPorts(t *testing.T) {
	ch := checkerOn(t, pcitest.FlatVM(t, 0, 3))
	ch.nics[0].MTU = 4096
	ch.want(t, "ports", Works)
	ch.nics[1].Gbps, ch.nics[2].MTU = 200, 1024
	ch.want(t, "ports", Warning, "400 Gb/s: mlx5_1 (200);", "mlx5_2 (1024)", "4200")
}

func TestGPUDirectIsTried(t *testing.T) {
	fake, ch := cudatest.UseFake(t), newChecker(t, nil)
	ch.want(t, "gpudirect", Skipped)
	ch.want(t, "cuda", Works)
	device := nic.Device(new(softnic.Network).NewDevice(softnic.Options{}))
	ch.nics = []nic.Info{device.Info()}
	hook.Point(&ch.nicTransport, rails.New("soft", func(netip.Addr) ([]nic.Device, error) { return []nic.Device{device}, nil }))
	ch.want(t, "gpudirect", Warning, "GPU 0: ", "cannot reach", "nvidia-peermem")
	device = fake.NIC(device, new(cudatest.NICCounts))
	ch.want(t, "gpudirect", Works)
}
