package nixl

import (
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
)

func startWithNIC(t *testing.T, name string, network *softnic.Network, options softnic.Options) *testAgent {
	var transport ferry.Transport
	hook.Point(&transport, rails.New("soft", func(netip.Addr) ([]nic.Device, error) {
		return []nic.Device{network.NewDevice(options)}, nil
	}))
	a := &testAgent{t: t}
	a.Agent = Closing(t, newAgent(name, ferry.Config{Transports: []ferry.Transport{transport}, Logger: slog.New(slog.NewTextHandler(a, nil))}))
	Check(t, a.start(Options{Name: name, Networked: true, ListenPort: NoListener}, Must(settings.Read(environment()))))
	return a
}

func TestEachFallbackIsLoggedOnce(t *testing.T) {
	network, noKeys := new(softnic.Network), softnic.Options{Irrevocable: nic.RemoteRead | nic.RemoteWrite}
	reader, owner := startWithNIC(t, "reader", network, noKeys), startWithNIC(t, "owner", network, noKeys)
	for range 2 {
		here, there := reader.register(reader.alloc(make([]byte, 4096))), owner.register(owner.alloc(Noise(1, 4096)))
		reader.add(owner.Metadata())
		local, remote := Must(reader.List("", addr.DRAM, rowsOf(here))), Must(reader.List("owner", addr.DRAM, rowsOf(there)))
		read, cache := Closing(t, Must(reader.NewTransfer(local, remote, TransferOptions{}))), new(testCache)
		Must(read.Post(nil, cache))
		Eventually(t, "the read", func() bool { return Must(read.Poll(false, cache)) })
	}
	for a, message := range map[*testAgent]string{owner: "cannot reach a registration zero-copy", reader: "not all zero-copy"} {
		Check(t, a.Close())
		if log := a.logged.String(); strings.Count(log, message) != 1 || !strings.Contains(log, "in software") {
			t.Errorf("want %q once, with its reason, in %s", message, log)
		}
	}
}

// An engine registers each layer by itself. No layer is read twice, so no frame of its own can have validated its keys.
func TestTheFirstReadOfEachLayerIsZeroCopy(t *testing.T) {
	const layers = 160
	network := new(softnic.Network)
	reader, owner := startWithNIC(t, "reader", network, softnic.Options{}), startWithNIC(t, "owner", network, softnic.Options{})
	var theirs [][]byte
	for i := range layers {
		theirs = append(theirs, owner.register(owner.alloc(Noise(byte(i), 4096))))
	}
	reader.add(owner.Metadata())
	copied := 0
	for _, layer := range theirs {
		read, got := reader.prepareRead("owner", addr.DRAM, rowsOf(layer))
		Check(t, reader.run(read))
		WantBytes(t, got, layer)
		if read.Fallback() != nil {
			copied++
			time.Sleep(10 * time.Millisecond) // it has overtaken the one message that validates them all
		}
	}
	if copied > layers/2 {
		t.Errorf("%d of %d layers were copied", copied, layers)
	}
}
