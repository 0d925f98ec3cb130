package e2e

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These tests have a peer timeout of an hour, so no watchdog can rescue a copy.

// A railTest is two hosts with several cables between them. The far one shares a pool.
type railTest struct {
	*fault.Network
	*conformance.Pair
	t          testing.TB
	far        *conformance.Helper
	pool, mine *ferry.Region
	content    []byte
	writes     int
}

type railSetup struct {
	cables, size int
	near, far    ferry.Config
	prepare      func(*fault.Network) // or nil
	farDials     bool
	dial         string // in place of the far ticket
}

// bucket is a rate in MB/s, with a short queue.
func bucket(rate int) string {
	return fmt.Sprintf("rate %dmbps burst %d latency 20ms", rate, max(rate*2000, 128<<10))
}

// start returns nil except in the child that has the network. The dialer knows only of the first cable.
func (s railSetup) start(t testing.TB) *railTest {
	launcher := harnessOf(s.far).Launcher(t)
	network, ok := fault.Cables(t, s.cables)
	if !ok {
		return nil
	}
	if s.prepare != nil {
		s.prepare(network)
	}
	listen := s.far.Listen
	if listen == "" {
		listen = farPort
	}
	r := &railTest{Network: network, t: t, content: make([]byte, s.size)}
	r.far = launcher.Start(t, network.Far(launcher.Command(t)), listen)
	r.far.Share("pool", 0, s.size)
	for cable := 1; cable <= s.cables; cable++ {
		hasCarrier := func() bool { return Must(net.InterfaceByName(fmt.Sprint("cable", cable))).Flags&net.FlagRunning != 0 }
		Eventually(t, "a carrier", hasCarrier)
		network.OnFar(func() { Eventually(t, "the far carrier", hasCarrier) })
	}
	s.near.PeerTimeout = longTimeout.PeerTimeout
	if s.farDials {
		s.near.Listen = farPort
	}
	near := newAgent(t, "near", s.near)
	if s.farDials {
		r.far.Connect(withOnly(near.Ticket(), "10.1.0.1"))
		r.Pair = &conformance.Pair{Ctx: Context(t), Initiator: near, Peer: near.Peers()[0]}
	} else {
		r.Pair = conformance.Connect(t, near, cmp.Or(s.dial, withOnly(r.far.Ticket, "10.1.0.2")))
	}
	r.pool, r.mine = Must(r.Peer.Open(r.Ctx, "pool")), r.Local(r.content)
	return r
}

// withOnly returns a ticket that has one address.
func withOnly(ticket, host string) string {
	parts := strings.Split(ticket, "/")
	for i, part := range parts {
		if strings.Contains(part, farPort) {
			parts[i] = host + farPort
		}
	}
	return strings.Join(parts, "/")
}

// write fills the pool with new bytes, calls during meanwhile, and checks the bytes and the notification.
func (r *railTest) write(during func()) {
	r.t.Helper()
	r.writes++
	copy(r.content, Noise(byte(r.writes), len(r.content)))
	request := Must(r.Initiator.Prepare(r.pool.All(), r.mine.All()))
	defer request.Close()
	Check(r.t, request.Start(r.Ctx, ferry.CopyOptions{Notify: []byte(strconv.Itoa(r.writes))}))
	during()
	Check(r.t, request.Wait())
	r.far.WantNotification(strconv.Itoa(r.writes))
	r.far.WantNoise(byte(r.writes))
}

// read is write the other way, for what was last written.
func (r *railTest) read(during func()) {
	r.t.Helper()
	clear(r.content)
	read := Begin(func() error { return r.Copy(r.mine.All(), r.pool.All()) })
	during()
	Check(r.t, Await(r.t, read, "the read"))
	WantBytes(r.t, r.content, Noise(byte(r.writes), len(r.content)))
}

// awaitUse writes until one write has put a chunk on each of the cables.
func (r *railTest) awaitUse(cables ...int) {
	r.t.Helper()
	Eventually(r.t, fmt.Sprint("the use of cables ", cables), func() bool {
		before := make(map[int]int)
		for _, cable := range cables {
			before[cable] = r.Carried(cable)
		}
		r.write(func() {})
		for cable, carried := range before {
			if r.Carried(cable)-carried < 256<<10 {
				return false
			}
		}
		return true
	})
}

func shapeTwo(network *fault.Network) {
	network.Shape(1, bucket(10))
	network.Shape(2, bucket(10))
}

// A railFault breaks a cable, and mends it.
type railFault struct {
	name       string
	fail, mend func(n *fault.Network, cable int)
}

func byIP(command string) func(*fault.Network, int) {
	return func(n *fault.Network, cable int) { n.IP(fmt.Sprintf(command, cable)) }
}

var (
	linkDown = railFault{"down", byIP("link set cable%d down"), byIP("link set cable%d up")}
	silence  = railFault{"silent", (*fault.Network).Cut, (*fault.Network).Heal}
	// Only the far host is told, as when there is a switch between the two.
	farDown = railFault{"down there", byIP("-n far address flush dev cable%d"), byIP("-n far address add 10.%d.0.2/24 dev cable%[1]d")}
)

func TestCopiesOutliveARailAndUseItAgainWhenItComesBack(t *testing.T) {
	for _, c := range []struct {
		railFault
		cable          int // the first has the first lane, and the address that was dialed
		read, farDials bool
	}{
		{linkDown, 1, false, false},
		{farDown, 2, true, false},
		{silence, 1, true, false},
		{silence, 2, false, true},
	} {
		t.Run(fmt.Sprintf("%s,cable=%d", c.name, c.cable), func(t *testing.T) {
			r := railSetup{cables: 2, size: farSize, prepare: shapeTwo, farDials: c.farDials}.start(t)
			if r == nil {
				return
			}
			r.awaitUse(1, 2)
			copyDuring := r.write
			if c.read {
				copyDuring = r.read
			}
			copyDuring(func() { c.fail(r.Network, c.cable) })
			r.write(func() {}) // in case the first has outrun the fault
			c.mend(r.Network, c.cable)
			r.awaitUse(1, 2)
		})
	}
}

func TestTheInterfaceThatWasDialedStandsInOnlyWhileTheNamedOneIsDown(t *testing.T) {
	r := railSetup{cables: 2, size: 1 << 20, near: ferry.Config{Interfaces: []string{"cable2"}}, prepare: shapeTwo}.start(t)
	if r == nil {
		return
	}
	r.awaitUse(2)
	linkDown.fail(r.Network, 2)
	r.awaitUse(1)
	linkDown.mend(r.Network, 2)
	Eventually(t, "three writes by the named interface alone", func() bool {
		before := r.Carried(1)
		for range 3 {
			r.write(func() {})
		}
		return r.Carried(1)-before < 256<<10
	})
}

// The acceptor knows of no address to dial, and has no lane on which to tell the dialer.
func TestAnIdleLinkLeavesADeadRail(t *testing.T) {
	if r := (railSetup{cables: 2, size: 8, farDials: true}).start(t); r != nil {
		r.Cut(1)
		r.write(func() {})
	}
}

// The dialer has nothing to send on that rail, so it cannot notice by itself.
func TestAnAcceptorTellsTheDialerOfADeadRail(t *testing.T) {
	if r := (railSetup{cables: 2, size: 2 << 20, prepare: shapeTwo, farDials: true}).start(t); r != nil {
		r.awaitUse(1, 2)
		time.Sleep(Pause) // until all has been acknowledged
		r.Cut(2)
		r.write(func() {})
	}
}

func TestBytesThatADeadRailDeliversLateAreNotApplied(t *testing.T) {
	r := railSetup{cables: 2, size: farSize, prepare: shapeTwo}.start(t)
	if r == nil {
		return
	}
	r.awaitUse(1, 2)
	r.Shape(2, "rate 8bit burst 2000 limit 16mb")
	r.write(func() {})
	r.write(func() {})
	held := r.Carried(2)
	r.Shape(2, bucket(100))
	Eventually(t, "the held packets", func() bool { return r.Carried(2) > held+4000 })
	r.far.WantNoise(byte(r.writes))
	r.write(func() {})
}

// A wrong MTU lets handshakes and pings through.
func TestARailThatDropsOnlyLargePacketsDoesNotStopACopy(t *testing.T) {
	r := railSetup{cables: 2, size: farSize, prepare: func(n *fault.Network) {
		n.IP("link set cable2 mtu 9000", "-n far link set cable2 mtu 9000")
		n.Shape(1, bucket(10))
	}}.start(t)
	if r != nil {
		r.awaitUse(2)
		r.ShapeFar(2, "rate 100mbps burst 4000 latency 20ms")
		r.read(func() {})
	}
}

func TestSettingsKeepALinkOffAnInterface(t *testing.T) {
	inTheClear := ferry.Config{Encryption: ferry.EncryptionOff}
	for name, s := range map[string]railSetup{
		"acceptor bound": {far: ferry.Config{Listen: "10.1.0.2" + farPort}},
		"dialer bound":   {near: ferry.Config{Listen: "10.1.0.1:0"}},
		"advertised":     {far: ferry.Config{Advertise: []string{"10.1.0.2", "10.3.0.2"}}, cables: 3},
		"named":          {near: ferry.Config{Interfaces: []string{"cable[13]"}}, cables: 3},
		"in the clear":   {near: inTheClear, far: inTheClear},
		"in the clear and named": {
			near: inTheClear, far: ferry.Config{Encryption: ferry.EncryptionOff, Interfaces: []string{"cable[13]"}}, cables: 3,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s.cables, s.size = max(s.cables, 2), 2<<20
			r := s.start(t)
			if r == nil {
				return
			}
			r.awaitUse(1, 2*s.cables-3)
			r.write(func() {})
			if carried := r.Carried(2); carried > 4000 { // IPv6 says a little
				t.Errorf("the second cable has carried %d bytes", carried)
			}
			WantError(t, ErrOf(ferry.NewAgent("other", ferry.Config{Interfaces: []string{"cable1", "eth9"}})), ferry.ErrNotFound, `"eth9"`, "cable1 cable2")
		})
	}
}

// Each has a secret, and is dialed at its address.
func TestEveryKindOfConnectionFailsOver(t *testing.T) {
	overIPv6 := func(n *fault.Network) {
		for cable := 1; cable <= 2; cable++ {
			for side, host := range []string{"", "-n far "} {
				n.IP(fmt.Sprintf("%saddress flush dev cable%d", host, cable),
					fmt.Sprintf("%saddress add fd00:%d::%d/64 dev cable%[2]d nodad", host, cable, side+1))
			}
		}
	}
	for name, c := range map[string]struct {
		certificate *tls.Config
		host        string
		prepare     func(*fault.Network)
	}{
		"IPv6":       {nil, "[fd00:1::2]", overIPv6},
		"mutual TLS": {Certified(trusted, net.IPv4(10, 1, 0, 2)), "10.1.0.2", nil},
	} {
		t.Run(name, func(t *testing.T) {
			config := ferry.Config{Secret: []byte("the secret of both hosts"), TLS: c.certificate}
			r := railSetup{cables: 2, size: 2 << 20, near: config, far: config, dial: c.host + farPort, prepare: c.prepare}.start(t)
			if r != nil {
				r.awaitUse(1, 2)
				linkDown.fail(r.Network, 1)
				r.awaitUse(2)
			}
		})
	}
}

// A heldStore keeps each read until its channel is closed.
type heldStore struct {
	ferry.Store
	reading atomic.Bool
	release chan struct{}
}

func (s *heldStore) ReadAt(p []byte, off int64) (int, error) {
	s.reading.Store(true)
	<-s.release
	return s.Store.ReadAt(p, off)
}

func TestAStalledStoreHoldsNoOtherCopyOffTheRails(t *testing.T) {
	r := railSetup{cables: 2, size: 2 << 20}.start(t)
	if r == nil {
		return
	}
	r.far.Share("other", 0, farSize)
	other := Must(r.Peer.Open(r.Ctx, "other"))
	store := &heldStore{Store: make(sliceStore, farSize), release: make(chan struct{})}
	release := sync.OnceFunc(func() { close(store.release) })
	defer release()
	held := r.Start(other.All(), Must(r.Initiator.Attach(store)).All(), "")
	Eventually(t, "the store's first read", store.reading.Load)
	time.Sleep(Pause) // until the lanes have come
	Check(t, r.Copy(r.pool.All(), r.mine.All()))
	release()
	Check(t, held.Wait())
}

// The kernel is asked for the interfaces after any change, which takes a descriptor.
func TestALackOfDescriptorsIsNotTakenForDeadRails(t *testing.T) {
	logger, breaks := CountLogged("connection broken")
	r := railSetup{cables: 2, size: 2 << 20, near: ferry.Config{Logger: logger}}.start(t)
	if r == nil {
		return
	}
	r.awaitUse(1, 2)
	ip := exec.Command("ip", "-batch", "-")
	commands := Must(ip.StdinPipe())
	Check(t, ip.Start())
	var limit syscall.Rlimit
	Check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	Must(fmt.Fprintln(commands, "address add 10.9.0.1/24 dev cable1"))
	Check(t, errors.Join(commands.Close(), ip.Wait()))
	time.Sleep(Pause)
	Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	time.Sleep(500 * time.Millisecond) // for a redial
	r.awaitUse(1, 2)
	if n := breaks.Load(); n > 0 {
		t.Errorf("%d links have been replaced", n)
	}
}

// A firewall refuses at once, and the peer takes its time on the other rail.
func TestARefusalAtTheAddressThatWasDialedDoesNotLoseAPeerWithAnotherRail(t *testing.T) {
	r := railSetup{cables: 2, size: 2 << 20}.start(t)
	if r == nil {
		return
	}
	r.awaitUse(1, 2)
	Check(t, r.far.Freeze())
	r.write(func() {
		r.AddStranger(1, func() {})
		time.Sleep(3 * time.Second)
		Check(t, r.far.Thaw())
	})
}

// Each host's second cable leads to a network of its own, and both have the same subnet.
func TestAStrangerAtARailsAddressLearnsNothingOfTheSecret(t *testing.T) {
	const secret = "the secret of both hosts"
	var stranger net.Listener
	config := ferry.Config{Secret: []byte(secret)}
	r := railSetup{cables: 3, size: 2 << 20, near: config, far: config, dial: "10.1.0.2" + farPort, prepare: func(n *fault.Network) {
		n.AddStranger(2, func() { stranger = Closing(t, Must(net.Listen("tcp", farPort))) })
	}}.start(t)
	if r == nil {
		return
	}
	// It has guessed the secret, and would admit whoever proves it.
	var dialed, admitted atomic.Int32
	go func() {
		for raw, err := stranger.Accept(); err == nil; raw, err = stranger.Accept() {
			conn, err := handshake.Accept(t.Context(), raw, handshake.Policy{}, func(kind, _ string) ([]byte, error) {
				if kind != handshake.Stream {
					dialed.Add(1)
				}
				return []byte(secret), nil
			})
			if err == nil {
				admitted.Add(1)
				conn.Drop()
			}
		}
	}()
	linkDown.fail(r.Network, 1)
	Eventually(t, "a redial to reach the stranger", func() bool { return dialed.Load() > 0 })
	r.awaitUse(3)
	if admitted.Load() > 0 {
		t.Error("the stranger could check its guess")
	}
}

func TestNeitherAFrozenPeerNorALongQueueIsTakenForADeadRail(t *testing.T) {
	logger, breaks := CountLogged("connection broken")
	r := railSetup{cables: 2, size: farSize, near: ferry.Config{Logger: logger}}.start(t)
	if r == nil {
		return
	}
	r.awaitUse(1, 2)
	Check(t, r.far.Freeze())
	r.write(func() {
		time.Sleep(2500 * time.Millisecond)
		Check(t, r.far.Thaw())
	})
	for cable := 1; cable <= 2; cable++ {
		r.Shape(cable, "rate 1mbps burst 16kb latency 3s")
	}
	r.write(func() {})
	if n := breaks.Load(); n > 0 {
		t.Errorf("%d links have been replaced", n)
	}
}
