package ofi

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// unloadedVariable marks a child that must find the library not yet loaded.
const unloadedVariable = "FERRY_TEST_OFI_UNLOADED"

func TestMain(m *testing.M) {
	if os.Getenv(unloadedVariable) != "" {
		os.Exit(m.Run())
	}
	// Once it has looked for NICs, librdmacm keeps them open for good.
	if l, err := system(); err == nil {
		candidates, _ := l.candidates(Options{})
		l.release(candidates)
	}
	leaktest.Main(m)
}

// beforeLoading is InChild, for a child that has yet to load the library and is not checked for leaks.
func beforeLoading(t *testing.T) bool {
	t.Setenv(unloadedVariable, "1")
	return InChild(t, (*exec.Cmd).Run)
}

func needLibrary(t *testing.T) *library {
	t.Helper()
	l, err := system()
	if err != nil {
		Lacks(t, "libfabric", err)
	}
	return l
}

func openOne(t *testing.T, options Options) *device {
	t.Helper()
	needLibrary(t)
	devices, err := Open(options)
	Check(t, err)
	for _, other := range devices[1:] {
		Check(t, other.Close())
	}
	return devices[0].(*device)
}

// EFA signals by a write with completion data, which this provider survives only while no connection ends in one.
func TestTCPUsedLikeEFA(t *testing.T) {
	open := func(t *testing.T) nic.Device {
		d := openOne(t, Options{Provider: "tcp"})
		d.useDoorbell, d.efa = false, true
		return d
	}
	nictest.Run(t, func(t *testing.T) (a, b nic.Device) { return open(t), open(t) })
}

func TestTCP(t *testing.T) {
	needLibrary(t)
	nictest.Run(t, func(t *testing.T) (a, b nic.Device) {
		return openOne(t, Options{Provider: "tcp"}), openOne(t, Options{Provider: "tcp"})
	})
}

func TestNIC(t *testing.T) {
	nictest.NeedNIC(t)
	nictest.Run(t, func(t *testing.T) (a, b nic.Device) { return openOne(t, Options{}), openOne(t, Options{}) })
}

func TestNICUnderVerbsNeedsAndPromises(t *testing.T) {
	nictest.NeedNIC(t)
	d := openOne(t, Options{})
	defer func() { Check(t, d.Close()) }()
	if core(d.provider) != "verbs" {
		t.Skip("the NIC's provider is", d.provider)
	}
	if info := d.Info(); d.info.domainAttr.mrMode != likeEFA || info.Delivers || !info.KeysOutliveClose || !info.Manual {
		t.Fatalf("%+v, with mr_mode %#x", info, d.info.domainAttr.mrMode)
	}
}

func TestSocketsBindWhereTheyAreTold(t *testing.T) {
	for listen, want := range map[netip.Addr]string{
		{}:                                      "127.0.0.1",
		netip.MustParseAddr("::ffff:127.0.0.1"): "127.0.0.1",
		netip.MustParseAddr("127.0.0.9"):        "127.0.0.9",
	} {
		d := openTCP(t, listen)
		q := Must(d.NewQueue(nil)).(*queue)
		if got := ipOf(d.info.addrFormat, q.name); got.String() != want || !strings.HasSuffix(d.Info().Detail, " at "+want) {
			t.Errorf("told %v, %s is bound to %v", listen, d.Info().Detail, got)
		}
		Check(t, q.Close())
	}
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	WantError(t, ErrOf(load("libfabric-absent.so")), errs.ErrNotFound, "cannot load libfabric-absent.so")
	needLibrary(t)
	WantError(t, ErrOf(Open(Options{Provider: "absent"})), errs.ErrNotFound, "provider absent")
	WantError(t, ErrOf(Open(Options{Provider: "tcp", Domains: []string{"lo", "absent"}})), errs.ErrNotFound, `no domain "absent"`, "lo")
}

func TestEachDomainIsChosenOnceAtItsBestAddress(t *testing.T) {
	var candidates []candidate
	for _, words := range []string{
		"p lo 127.0.0.1", "p a fe80::1", "p a 2001:db8::1", "p a 192.0.2.1", "p a-xrc 192.0.2.1", "p b fe80::2", "p b 2001:db8::2", "q c 192.0.2.3",
	} {
		fields := strings.Fields(words)
		candidates = append(candidates, candidate{provider: fields[0], domain: fields[1], ip: netip.MustParseAddr(fields[2])})
	}
	for want, options := range map[string]Options{
		"[p at 192.0.2.1 p at 2001:db8::2]":   {},
		"[p at 2001:db8::1 p at 2001:db8::2]": {Listen: netip.MustParseAddr("2001:db8::1")},
		"[p at 2001:db8::2 p at 127.0.0.1]":   {Domains: []string{"b", "lo", "b"}},
	} {
		if got := fmt.Sprint(Must(choose(candidates, options))); got != want {
			t.Errorf("%+v chose %s, want %s", options, got, want)
		}
	}
}
