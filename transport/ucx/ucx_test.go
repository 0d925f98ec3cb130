package ucx_test

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/transport/ucx"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// harness chooses UCX's transports, for helper processes too. Agents listen on loopback, and so does UCX's TCP.
func harness(t testing.TB, transports string, devices ...string) conformance.Harness {
	nictest.NeedUCX(t)
	t.Setenv("UCX_TLS", transports)
	t.Setenv("UCX_NET_DEVICES", "all")
	return conformance.Harness{Path: "ucx", Config: func() ferry.Config {
		return ferry.Config{Transports: []ferry.Transport{ucx.New(ucx.Options{Devices: devices})}}
	}}
}

func TestOverTCP(t *testing.T) { conformance.Run(t, harness(t, "tcp")) }

func TestOverSharedMemory(t *testing.T) { conformance.Run(t, harness(t, "shm")) }

func TestExposedRegions(t *testing.T) {
	h := harness(t, "tcp").OfExposedRegions()
	conformance.Run(t, h)
	h.NewPair(t).WantPulls(t)
}

// The suite's write to such an owner is a frame. This one waits in UCX's socket.
func TestAnOwnerThatWakesLateAppliesNothing(t *testing.T) {
	h := harness(t, "tcp")
	launcher := h.Launcher(t)
	helper := launcher.Start(t, launcher.Command(t), "")
	helper.Share("pool", 1, 1000)
	config := h.Config()
	config.PeerTimeout = 2 * time.Second
	p := conformance.Connect(t, conformance.NewAgent(t, "agent", config), helper.Ticket)
	theirs, mine := Must(p.Peer.Open(p.Ctx, "pool")).All(), p.Local(Noise(2, 1000)).All()
	Check(t, p.Copy(theirs, p.Local(Noise(1, 1000)).All()))
	Check(t, helper.Freeze())
	write := p.Start(theirs, mine, "")
	WantError(t, write.Wait(), ferry.ErrPeerLost)
	Check(t, errors.Join(write.Fallback(), helper.Thaw()))
	Eventually(t, "the peer to come back", func() bool { return p.Peer.Err() == nil })
	helper.WantNoise(1)
}

// Each closing destroys a worker, whose shared memory is then gone before the peer has connected to it.
func TestClosingManySharesKeepsTheLink(t *testing.T) {
	h := harness(t, "shm")
	log := Closing(t, Must(os.Create(filepath.Join(t.TempDir(), "log"))))
	plain := h.Config
	h.Config = func() ferry.Config {
		config := plain()
		config.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
		return config
	}
	p := h.NewPair(t)
	mine := p.Local(make([]byte, 1<<16)).All()
	for range 4 {
		var shares []*ferry.Share
		for range 8 {
			share, theirs := p.Share(Must(p.Owner.Register(make([]byte, 1<<16))).All())
			Check(t, p.Copy(theirs.All(), mine))
			shares = append(shares, share)
		}
		for _, share := range shares {
			Check(t, share.Close())
		}
	}
	if warnings := Must(os.ReadFile(log.Name())); len(warnings) > 0 {
		t.Errorf("%s", warnings)
	}
}

func TestNICConformance(t *testing.T) {
	nictest.NeedNIC(t)
	h := harness(t, "rc", nictest.OneUCXDevice()...)
	h.Emulated = nictest.Emulated()
	h.OnlyProcesses = h.Emulated && os.Getenv("FERRY_CI_ALL") == "" // a worker is slow to make there
	conformance.Run(t, h)
}
