package doctor

import (
	"io"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// wantPath measures a peer that has the same settings.
func (ch *checker) wantPath(t *testing.T, path string) {
	t.Helper()
	ch.Peer = Must(location.ParsePeer(newAgent(t, ch.Settings.Client(io.Discard)).Ticket()))
	ch.want(t, "peer", Works, `"remote" over `+path)
	if p := ch.report.Peer; p.Path != path || p.Fallback != "" || p.Latency <= 0 || p.Speed <= 0 {
		t.Fatalf("got %+v", p)
	}
}

func TestAMissingNICFailsOnlyIfItWasAskedFor(t *testing.T) {
	for name, variable := range map[string]string{"rdma": settings.RDMADevices, "fabric": settings.FabricProvider, "ucx": settings.UCXDevices} {
		for asked, status := range map[string]Status{"": Skipped, "tcp": Skipped, name: Failed, "tcp," + name: Failed} {
			newChecker(t, environment{variable: "absent", settings.Transport: asked}).want(t, name, status, "install lib", variable)
		}
	}
}

func TestFabricIsTriedAndMeasured(t *testing.T) {
	fabrictest.Need(t)
	e := newChecker(t, environment{settings.FabricProvider: "tcp", settings.Transport: "fabric"})
	e.want(t, "fabric", Works, "tcp;ofi_rxm at 127.0.0.1", verified)
	e.wantPath(t, "fabric")
}

func TestUCXIsTriedAndMeasured(t *testing.T) {
	nictest.NeedUCX(t)
	t.Setenv("UCX_TLS", "tcp")
	e := newChecker(t, environment{settings.UCXDevices: "lo", settings.Transport: "ucx"})
	e.want(t, "ucx", Works, "with tcp/lo;", verified)
	e.wantPath(t, "ucx")
}

func TestAFallbackFromANICHasItsOwnRemedy(t *testing.T) {
	e := newChecker(t, environment{settings.RDMADevices: "absent", settings.Transport: "rdma,tcp"})
	e.Peer = Must(location.ParsePeer(newAgent(t, e.Settings.Client(io.Discard)).Ticket()))
	e.want(t, "peer", Works, "over tcp", "not used: rdma", "ask for that transport too")
}

func TestNICsAreTriedAndMeasured(t *testing.T) {
	nictest.NeedNIC(t)
	e := newChecker(t, environment{settings.Transport: "rdma"})
	result := e.rdma(Context(t))
	t.Log(result.Detail)
	if result.Status != Works || !strings.Contains(result.Detail, "Gb/s, MTU") || !strings.HasSuffix(result.Detail, verified) {
		t.Fatalf("got %+v", result)
	}
	newChecker(t, environment{settings.Transport: "rdma", settings.RDMADevices: strings.Join(nictest.OneDevice(), ",")}).wantPath(t, "rdma")
	newChecker(t, environment{settings.Transport: "rdma", settings.GID: "255"}).want(t, "rdma", Failed, "no GID index 255")
}

func TestEachGPUIsTried(t *testing.T) {
	e := newChecker(t, nil)
	e.want(t, "cuda", Skipped, "no usable NVIDIA driver", "--gpus")
	fake := cudatest.UseFake(t)
	e.want(t, "cuda", Works, "GPU 0 (Fake GPU", "GPU 1 (Fake GPU", "ffff:01:00.0", verified)
	fake.Fail("cuMemAlloc_v2", 1, cu.OutOfMemory)
	e.want(t, "cuda", Warning, "GPU 0", "is full")
	fake.Fail("cuDevicePrimaryCtxRetain", 1, cu.NoDevice)
	e.want(t, "cuda", Warning, "cannot copy through GPU 0", "nvidia-smi")
}
