package rails_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
)

const copySize = 5 << 20 // more than one lane keeps in flight

// hosts are two agents whose NICs a test can fail.
type hosts struct {
	*conformance.Pair
	t             *testing.T
	network       *softnic.Network
	here, there   []*softnic.Device
	remote, local *ferry.Region
	ours, theirs  []byte
	seed          byte
}

func newHosts(t *testing.T, here, there nics, queues int, others ...ferry.Transport) *hosts {
	h := &hosts{t: t, network: new(softnic.Network), ours: make([]byte, copySize), theirs: make([]byte, copySize)}
	configure := func(each nics, made *[]*softnic.Device) ferry.Config {
		var devices []nic.Device
		for i, options := range each {
			options.Name = fmt.Sprint("nic", i)
			*made = append(*made, h.network.NewDevice(options))
			devices = append(devices, (*made)[i])
		}
		var soft ferry.Transport
		hook.Point(&soft, rails.NewWithQueues("soft", func(netip.Addr) ([]nic.Device, error) { return devices, nil }, queues))
		return ferry.Config{Transports: append([]ferry.Transport{soft}, others...)}
	}
	h.Pair = connect(t, configure(here, &h.here), configure(there, &h.there))
	h.remote, h.local = h.Remote(h.theirs), h.Local(h.ours)
	return h
}

// write starts one of new bytes, and finish checks that they arrive before its notification, which comes once.
func (h *hosts) write() (finish func() *ferry.Request) {
	h.seed++
	copy(h.ours, Noise(h.seed, copySize))
	request := h.Start(h.remote.All(), h.local.All(), fmt.Sprint(h.seed))
	return func() *ferry.Request {
		h.t.Helper()
		h.WantNotification(fmt.Sprint(h.seed))
		WantBytes(h.t, h.theirs, h.ours)
		Check(h.t, request.Wait())
		return request
	}
}

// wantInUse waits until writes are zero-copy, and have crossed all the devices.
func (h *hosts) wantInUse(devices ...*softnic.Device) {
	h.t.Helper()
	before := make(map[*softnic.Device]int64)
	for _, d := range devices {
		before[d] = d.Usage().Bytes
	}
	h.repeatUntil("the NICs to be used", func(zeroCopy bool) bool {
		return zeroCopy && !slices.ContainsFunc(devices, func(d *softnic.Device) bool { return d.Usage().Bytes == before[d] })
	})
}

func (h *hosts) repeatUntil(what string, done func(zeroCopy bool) bool) {
	h.t.Helper()
	Eventually(h.t, what, func() bool {
		request := h.Start(h.remote.All(), h.local.All(), "")
		Check(h.t, request.Wait())
		if done(request.Fallback() == nil && h.Peer.Path() == "soft") {
			return true
		}
		time.Sleep(50 * time.Millisecond)
		return false
	})
}

// failUnderAWrite fails devices while every lane has chunks of a write posted.
func (h *hosts) failUnderAWrite(fail func(*softnic.Device, bool), devices ...*softnic.Device) {
	h.t.Helper()
	h.network.Stall(true)
	finish := h.write()
	for _, d := range devices {
		Eventually(h.t, "a post", func() bool { return d.Usage().Posted > 0 })
	}
	for _, d := range devices {
		d.Cut(true)
	}
	h.network.Stall(false)
	Eventually(h.t, "a write to be delayed", func() bool { return h.network.Delayed() > 0 })
	began := time.Now()
	for _, d := range devices {
		fail(d, true)
	}
	finish()
	h.t.Logf("the write ended %v after the failure", time.Since(began).Round(time.Millisecond))

	h.write()()
	h.network.ReleaseDelayed()
	WantBytes(h.t, h.theirs, h.ours)
}

var failures = map[string]func(*softnic.Device, bool){"loudly": (*softnic.Device).Lower, "silently": (*softnic.Device).Cut}

func TestACopyOutlivesANIC(t *testing.T) {
	t.Parallel()
	for how, fail := range failures {
		for _, c := range []struct {
			name   string
			manual bool
			device func(*hosts) *softnic.Device
		}{
			{"of the first lane", false, func(h *hosts) *softnic.Device { return h.here[0] }},
			{"of the owner", true, func(h *hosts) *softnic.Device { return h.there[1] }},
		} {
			t.Run(c.name+" that fails "+how, func(t *testing.T) {
				t.Parallel()
				each := nics{{Manual: c.manual}, {Manual: c.manual}}
				h := newHosts(t, each, each, 1)
				h.wantInUse(h.here...)
				h.failUnderAWrite(fail, c.device(h))
				for _, side := range []*conformance.Pair{h.Pair, h.Reversed()} {
					Eventually(t, "the rail to be missed", func() bool { return side.Peer.Fallback() != nil })
					WantError(t, side.Peer.Fallback(), nil, "soft lacks a rail", "nic")
				}
				fail(c.device(h), false)
				h.wantInUse(c.device(h))
			})
		}
	}
}

func TestACopyOutlivesEveryNIC(t *testing.T) {
	t.Parallel()
	for how, fail := range failures {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			h := newHosts(t, nics{{}, {}}, nics{{}, {}}, 1, ferry.TCP())
			h.wantInUse(h.here...)
			h.failUnderAWrite(fail, h.here...)
			if h.Peer.Path() != "tcp" {
				t.Fatalf("the path is %s", h.Peer.Path())
			}
			WantError(t, h.Peer.Fallback(), nil, "nic0 to the peer's")
			for _, d := range h.here {
				fail(d, false)
			}
			h.wantInUse(h.here...)
		})
	}
}

func TestAReadOutlivesANIC(t *testing.T) {
	h := newHosts(t, nics{{}, {}}, nics{{}, {}}, 1)
	h.wantInUse(h.here...)
	copy(h.theirs, Noise(1, copySize))
	read := stalled(t, h.network, h.Pair, h.local.All(), h.remote.All())
	h.there[0].Lower(true)
	h.network.Stall(false)
	Check(t, read.Wait())
	WantBytes(t, h.ours, h.theirs)
}

func TestNICsThatAreLeftPairAcrossRails(t *testing.T) {
	h := newHosts(t, nics{{}, {}}, nics{{}, {}}, 1)
	h.here[0].Lower(true)
	h.there[1].Lower(true)
	h.wantInUse(h.here[1], h.there[0])
}

func TestAPortWithANewAddressGetsNewQueues(t *testing.T) {
	h := newHosts(t, nics{{}}, nics{{}}, 1)
	before := h.network.Counts().Queues
	h.there[0].Report(nic.PortReaddressed)
	h.repeatUntil("new queues", func(zeroCopy bool) bool { return zeroCopy && h.network.Counts().Queues >= before+4 })
}

func TestRailsAreConnectedOnDemand(t *testing.T) {
	h := newHosts(t, make(nics, 32), make(nics, 32), 1)
	if queues := h.network.Counts().Queues; queues > 2*2*7 { // a slow first probe brings on others
		t.Errorf("an idle peer has %d queues at its two ends", queues)
	}
	h.write()()
	Eventually(t, "a lane on each NIC", func() bool {
		return !slices.ContainsFunc(h.there, func(d *softnic.Device) bool { return d.Usage().Queues == 0 }) && h.Peer.Fallback() == nil
	})
	if queues := h.network.Counts().Queues; queues > 2*2*2*32 { // of the 1,024 pairs
		t.Errorf("%d queues for 32 rails", queues)
	}
}

func TestPeersAreSpreadOverTheNICs(t *testing.T) {
	h := newHosts(t, nics{{}, {}}, nics{{}, {}}, 1)
	Must(conformance.NewAgent(t, "second", config(h.network, nics{{}, {}})).Connect(h.Ctx, h.Owner.Ticket()))
	if h.there[1].Usage().Queues == 0 {
		t.Error("both peers are on the first NIC")
	}
}

func TestSeveralQueuesOnANIC(t *testing.T) {
	h := newHosts(t, nics{{}}, nics{{}}, 3)
	Eventually(t, "three lanes", func() bool { return h.here[0].Usage().Queues == 2*3 })
	h.wantInUse(h.here...)
	h.write()()

	var many ferry.Transport
	hook.Point(&many, rails.NewWithQueues("soft", nil, rails.MaxQueues+1))
	WantError(t, ErrOf(ferry.NewAgent("many", ferry.Config{Transports: []ferry.Transport{many}})), ferry.ErrRange, "9 queues")
}

func TestSeparateNetworksInAnotherOrder(t *testing.T) {
	t.Parallel()
	on := func(network, host int) softnic.Options {
		return softnic.Options{Switch: network, Address: netip.MustParsePrefix(fmt.Sprintf("10.0.%d.%d/24", network, host))}
	}
	h := newHosts(t, nics{on(0, 1), on(1, 1), on(2, 1)}, nics{on(2, 2), on(0, 2), on(1, 2)}, 1)
	h.wantInUse(h.here...)
	Check(t, h.Peer.Fallback())

	h = newHosts(t, nics{{Switch: 0}, {Switch: 1}}, nics{{Switch: 1}, {Switch: 0}}, 1) // only the probe can tell
	h.repeatUntil("a zero-copy write", func(zeroCopy bool) bool { return zeroCopy })
}

func TestUnreachableRailsDoNotExhaustAConnect(t *testing.T) {
	t.Parallel()
	dead := slices.Repeat(nics{{Unreachable: true}}, 10)
	t.Run("beside one that works", func(t *testing.T) {
		t.Parallel()
		h := newHosts(t, make(nics, 11), append(slices.Clone(dead), softnic.Options{}), 1)
		h.wantInUse(h.there[10])
		Eventually(t, "the others to be missed", func() bool { return h.Peer.Fallback() != nil })
		WantError(t, h.Peer.Fallback(), nil, "soft lacks a rail", `nic0 to the peer's "nic0"`, "sent nothing")
	})
	t.Run("alone", func(t *testing.T) {
		t.Parallel()
		h := newHosts(t, make(nics, 10), dead, 1, ferry.TCP())
		WantError(t, h.Peer.Fallback(), nil, "sent nothing in", "7 more")
		h.write()()
		h.there[9].Cut(false)
		h.wantInUse(h.there[9])
	})
}

// A RoCE switch whose MTU is below the NICs' passes small packets, and silently drops the rest.
func TestARailThatDropsFullPacketsIsNotUsed(t *testing.T) {
	t.Parallel()
	h := newHosts(t, nics{{}}, nics{{MTU: 1500}}, 1, ferry.TCP())
	if h.Peer.Path() != "tcp" {
		t.Fatalf("the path is %s", h.Peer.Path())
	}
	WantError(t, h.Peer.Fallback(), nil, "sent nothing", "MTU")
	h.write()()
}

func TestANICThatHasNoMoreQueuesIsLeftOut(t *testing.T) {
	h := newHosts(t, nics{{}, {}}, nics{{MaxQueues: 1}, {}}, 1) // a lane needs two
	h.wantInUse(h.there[1])
	WantError(t, h.Peer.Fallback(), nil, "soft lacks a rail", "no more queues")
}

func TestACopyOutlivesAnRMAQueueThatIsSilentAlone(t *testing.T) {
	t.Parallel()
	h := newHosts(t, nics{{}}, nics{{}}, 1)
	h.wantInUse(h.here...)
	theirs := make([]byte, 1000)
	wantTransfer(t, stalled(t, h.network, h.Pair, h.Remote(theirs).All(), h.Local(Noise(1, 1000)).All()), "was being reset")
	WantBytes(t, theirs, Noise(1, 1000))
	h.network.Stall(false)
	h.wantInUse(h.here...)
}
