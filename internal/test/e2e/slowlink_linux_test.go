package e2e

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These are BenchmarkSlowLink scaled down. TCP sends again after 0.2, 0.6, 1.4 and 3 s, so with this timeout its
// back-off outlasts the peer's patience once an outage has passed 1.4 s.
const slowTimeout = 2 * time.Second

func (r *slowResult) awaitTraffic(t *testing.T) {
	Eventually(t, "traffic", func() bool { return r.plain.Load() > 0 })
}

// wantLosses allows so many, and more only if the machine has held this process up for as long as the test can spare.
func (r *slowResult) wantLosses(t *testing.T, most int64, spare time.Duration) {
	t.Log(r)
	switch {
	case r.unfinished.Load() > 0:
		t.Error("a copy has not finished")
	case max(r.lost.Load(), r.failed.Load()) <= most:
	case r.lag.Total() >= spare:
		t.Skipf("this machine is too busy: it took %v, and there were %v to spare", r.lag.Total(), spare)
	default:
		t.Errorf("no more than %d should have been lost", most)
	}
}

func outlastOutage(t *testing.T, outage time.Duration, write bool) {
	router, ok := fault.ThreeHosts(t)
	if !ok {
		return
	}
	r := slowLink{clients: 1, write: write, control: "cubic", rate: 1e6, queue: 10 * time.Millisecond, timeout: slowTimeout}.run(t, router, func(r *slowResult) {
		r.awaitTraffic(t)
		outage = router.Outage(outage)
	})
	r.wantLosses(t, 0, slowTimeout-outage)
}

func TestAReadOutlastsAnOutageOfHalfTheTimeout(t *testing.T) { outlastOutage(t, slowTimeout/2, false) }

func TestAReadOutlastsAnOutageOfNearlyTheTimeout(t *testing.T) {
	outlastOutage(t, slowTimeout*9/10, false)
}

func TestAWriteOutlastsAnOutageOfNearlyTheTimeout(t *testing.T) {
	outlastOutage(t, slowTimeout*9/10, true)
}

func outlastCongestion(t *testing.T, write bool) {
	router, ok := fault.ThreeHosts(t)
	if !ok {
		return
	}
	r := slowLink{clients: 8, write: write, control: "cubic", rate: 2e6, queue: 20 * time.Millisecond, timeout: slowTimeout}.run(t, router, func(*slowResult) {
		time.Sleep(slowTimeout * 3 / 2)
	})
	r.wantLosses(t, r.silent.Load(), slowTimeout/2)
}

func TestCongestionLosesNoReaderThatAPlainSocketKeeps(t *testing.T) { outlastCongestion(t, false) }

func TestCongestionLosesNoWriterThatAPlainSocketKeeps(t *testing.T) { outlastCongestion(t, true) }

// Each client loses another of its five connections, and copies until its link has been replaced.
func TestACopyOutlastsOneConnectionThatIsBlackHoled(t *testing.T) {
	router, ok := fault.ThreeHosts(t)
	if !ok {
		return
	}
	var known, dropped []int
	choose := func(request *ferry.Request) {
		var ports []int
		Eventually(t, "the bulk lanes", func() bool {
			ports = slices.DeleteFunc(router.Ports(7400), func(port int) bool { return slices.Contains(known, port) })
			Check(t, errors.Join(request.Start(Context(t), noOptions), request.Wait()))
			return len(ports) >= 5
		})
		time.Sleep(Pause) // for their handshakes
		known, dropped = append(known, ports...), append(dropped, ports[len(dropped)])
	}
	slowLink{clients: 5, control: "cubic", rate: 10e6, queue: 50 * time.Millisecond, timeout: slowTimeout, joined: choose}.run(t, router, func(r *slowResult) {
		r.awaitTraffic(t)
		for _, port := range dropped {
			router.BlackHole(port)
		}
		Eventually(t, "new links", func() bool { return r.replaced.Load()+r.failed.Load() >= 5 })
	}).wantLosses(t, 0, slowTimeout)
}
