package fabric_test

import (
	"regexp"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/transport/fabric"
)

func TestMain(m *testing.M) {
	// The tcp provider loses a socket if an endpoint closes while it connects, and librdmacm keeps its devices.
	leaktest.Foreign = regexp.MustCompile(`socket:|infiniband`)
	leaktest.Main(m)
}

func config(options fabric.Options, others ...ferry.Transport) ferry.Config {
	return ferry.Config{Transports: append([]ferry.Transport{fabric.New(options)}, others...)}
}

func harness(options fabric.Options) conformance.Harness {
	return conformance.Harness{Path: "fabric", Config: func() ferry.Config { return config(options) }}
}

func TestTheTCPProvider(t *testing.T) {
	fabrictest.Need(t)
	conformance.Run(t, harness(fabric.Options{Provider: "tcp"}))
}

func TestExposedRegions(t *testing.T) {
	fabrictest.NeedReads(t)
	h := harness(fabric.Options{Provider: "tcp"}).OfExposedRegions()
	conformance.Run(t, h)
	h.NewPair(t).WantPulls(t)
}

func TestAMissingProvider(t *testing.T) {
	missing := fabric.Options{Provider: "pigeon"}
	WantError(t, ErrOf(ferry.NewAgent("alone", config(missing))), ferry.ErrNotFound, "fabric: ")
	p := conformance.Harness{Config: func() ferry.Config { return config(missing, ferry.TCP()) }}.NewPair(t)
	WantError(t, p.Peer.Fallback(), nil, "fabric: ")
	if p.Peer.Path() != "tcp" {
		t.Errorf("the path is %s", p.Peer.Path())
	}
}

func TestNICConformance(t *testing.T) {
	nictest.NeedNIC(t)
	h := harness(fabric.Options{Devices: nictest.OneDevice()})
	h.Emulated = nictest.Emulated()
	conformance.Run(t, h)
}
