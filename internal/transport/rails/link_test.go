package rails

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

type bulkSetup struct{ transport.Setup }

func (bulkSetup) WantsBulkLanes() bool { return true }
func (bulkSetup) HasFallback() bool    { return false }

// A mutingConn drops what it is given while it is muted.
type mutingConn struct {
	net.Conn
	muted atomic.Bool
}

func (c *mutingConn) Write(b []byte) (int, error) {
	if c.muted.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func connPair(t *testing.T) (dialer, acceptor net.Conn) {
	listener := Closing(t, Must(net.Listen("tcp", "127.0.0.1:0")))
	return Must(net.Dial("tcp", listener.Addr().String())), Must(listener.Accept())
}

func openTwoNICs(t *testing.T, network *softnic.Network, options softnic.Options) *opened {
	driver := func(netip.Addr) ([]nic.Device, error) {
		return []nic.Device{network.NewDevice(options), network.NewDevice(options)}, nil
	}
	return Closing(t, Must(New("soft", driver).(transport.Opener).Open(netip.Addr{}, 0))).(*opened)
}

// An end is a link that no engine has.
type end struct {
	*link
	first *lane
	conn  *mutingConn
	close func()
}

func newEnds(t *testing.T, options softnic.Options) (ends [2]end) {
	network := new(softnic.Network)
	dialer, acceptor := connPair(t)
	ctx := Context(t)
	var made [2]<-chan error
	for i, conn := range []net.Conn{dialer, acceptor} {
		e, o := &ends[i], openTwoNICs(t, network, options)
		e.conn = &mutingConn{Conn: conn}
		made[i] = Begin(func() error {
			linked, err := o.link(ctx, e.conn, bulkSetup{}, i == 0)
			if err == nil {
				e.link, e.first = linked.Pairs.(*link), linked.Lanes[0].(*lane)
				e.close = sync.OnceFunc(linked.Close)
			}
			return err
		})
	}
	Check(t, errors.Join(<-made[0], <-made[1]))
	for _, e := range ends {
		t.Cleanup(func() {
			e.first.Abort()
			e.close()
		})
	}
	return ends
}

// addLane returns a lane of each end that works, and that no engine has taken.
func addLane(t *testing.T, ends [2]end) (lanes [2]*lane) {
	wanted := pair{ends[0].first.pair.here, 1 - ends[0].first.pair.there}
	ends[1].Want(wanted.there, wanted.here)
	ends[0].Want(wanted.here, wanted.there) // the two set-ups become one
	for i, p := range []pair{wanted, wanted.flipped()} {
		Eventually(t, "a lane", func() bool {
			ends[i].mu.Lock()
			defer ends[i].mu.Unlock()
			if at := slices.IndexFunc(ends[i].unclaimed, func(l *lane) bool { return l.pair == p }); at >= 0 {
				lanes[i] = ends[i].unclaimed[at]
			}
			return lanes[i] != nil
		})
	}
	return lanes
}

// The peer may already be writing through such a lane.
func TestALaneThatTheEngineLacksIsResetAndClosedWithTheOthers(t *testing.T) {
	ends := newEnds(t, softnic.Options{})
	lanes := addLane(t, ends)
	ends[0].ResetQueues(errors.New("a share has closed"))
	WantError(t, lanes[0].rma.Poll().ResetCause, nil, "a share has closed")
	ends[0].close()
	if lanes[0].rma.queue != nil {
		t.Error("its RMA queue is open")
		lanes[0].discard()
	}
}

// Another could overtake the goodbye.
func TestOnlyTheFirstLaneReportsThatTheLinkHasClosed(t *testing.T) {
	ends := newEnds(t, softnic.Options{})
	other := addLane(t, ends)[1]
	ends[0].close()
	Eventually(t, "the first lane to fail", func() bool {
		_, _, err := ends[1].first.Next()
		return errors.Is(err, errHungUp)
	})
	_, _, err := other.Next()
	Check(t, err)
}

func TestANewLaneDoesNotOvertakeARevocation(t *testing.T) {
	ends := newEnds(t, softnic.Options{})
	ends[0].ResetQueues(errors.New("a share has closed"))
	l := addLane(t, ends)[1]
	if l.rma.Begin() != nil {
		t.Error("the new lane would use keys that may have been revoked")
	}
	WantError(t, l.rma.Poll().ResetCause, errPeerReset)
}

func TestALinkStallsIfItsControlConnectionIsSilent(t *testing.T) {
	t.Parallel()
	ends := newEnds(t, softnic.Options{})
	e, wanted := ends[0], pair{ends[0].first.pair.here, 1 - ends[0].first.pair.there}
	e.conn.muted.Store(true)
	e.Want(wanted.here, wanted.there)
	Eventually(t, "the link to stall", e.Stalled)
	if state := e.State(wanted.here, wanted.there); state != transport.PairDown {
		t.Errorf("transfers still wait for a lane, in state %d", state)
	}
}

// Where the peer must poll for operations to complete, silence alone may only mean that it is frozen.
func TestOnlyAPeerThatAnswersShowsARailToBeDead(t *testing.T) {
	ends := newEnds(t, softnic.Options{Manual: true})
	l := ends[0].first
	l.OnReady(func() {})
	ends[0].devices[l.pair.here].(*softnic.Device).Cut(true)
	l.rx.creditPending = true
	l.Flush()
	ends[1].conn.muted.Store(true)
	for range 3 * silentChecks {
		l.checkSilence()
	}
	Check(t, l.err)
	ends[1].conn.muted.Store(false)
	Eventually(t, "the lane to fail", func() bool {
		l.checkSilence()
		return l.err != nil
	})
	WantError(t, l.err, errSilent)
}

func TestAPeerThatBreaksTheSetUp(t *testing.T) {
	good := inventory{NICs: make([]nicInfo, 1), Queues: 1}
	for name, c := range map[string]struct {
		inventory inventory
		then      message
		want      string
	}{
		"no NICs":           {inventory: inventory{Queues: 1}, want: "0 NICs"},
		"too many NICs":     {inventory: inventory{NICs: make([]nicInfo, 2), FirstRail: MaxDevices - 1, Queues: 1}, want: "2 NICs from number 63"},
		"too many queues":   {inventory: inventory{NICs: good.NICs, Queues: MaxQueues + 1}, want: "9 queues"},
		"an empty message":  {good, message{}, "unexpected message"},
		"no such NIC":       {good, message{Step: &step{Lane: laneID{There: 2}}}, "between NICs 2 and 0"},
		"no such queue":     {good, message{Step: &step{Lane: laneID{Queue: 1}}}, "lane 1"},
		"a step is skipped": {good, message{Step: &step{Number: stepProbed}}, "in place of step 0"},
	} {
		t.Run(name, func(t *testing.T) {
			peer, conn := connPair(t)
			Closing(t, peer)
			Check(t, errors.Join(wire.Send(peer, c.inventory), wire.Send(peer, [][2]int{{-1, 99}}), wire.Send(peer, c.then)))
			_, err := openTwoNICs(t, new(softnic.Network), softnic.Options{}).link(Context(t), conn, bulkSetup{}, false)
			WantError(t, err, errs.ErrProtocol, c.want)
		})
	}
}
