package nixl

import (
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// An agent with these may lose a peer at any time on a busy machine, so the tests expect only that it comes back.
var shortTimeout = []string{"FERRY_TRANSPORT=tcp", "FERRY_PEER_TIMEOUT=0.1"}

func TestARequestForALostAgentWorksOnceItIsBack(t *testing.T) {
	t.Parallel()
	owner, reader := start(t, "owner"), start(t, "reader", shortTimeout...)
	memory := owner.register(owner.alloc(Noise(1, 100)))
	proxy, metadata := owner.behindStalledProxy()
	reader.add(metadata)
	r, got := reader.prepareRead("owner", addr.DRAM, rowsOf(memory))
	for _, addsAgain := range []bool{false, false, true} { // the first stall is that of the first connection
		WantError(t, reader.run(r), errs.ErrPeerLost)
		if addsAgain {
			reader.add(metadata)
		} else {
			WantError(t, reader.Check("owner", addr.DRAM, nil), errs.ErrPeerLost)
		}
		proxy.Resume()
		clear(got)
		Eventually(t, "a read works", func() bool { return reader.run(r) == nil })
		WantBytes(t, got, memory)
		Eventually(t, "a notification arrives", func() bool {
			return reader.Notify(Context(t), "owner", nil) == nil && len(owner.Notifications()) > 0
		})
		proxy.StallAfter(0)
	}
}

func TestTheListenerHasTheAgentsPeerTimeout(t *testing.T) {
	listener, caller := startOn(t, "listener", 0), start(t, "caller", "FERRY_PEER_TIMEOUT=10ms")
	proxy := Must(fault.NewProxy(listener.listener()))
	defer proxy.Close()
	proxy.StallAfter(0)
	Check(t, caller.Fetch("listener", proxy.Addr(), ""))
	Eventually(t, "it gives up", func() bool { return caller.hasLogged("no answer within 10ms") })
}

func TestASubscriberThatWasLostGetsWhatItMissed(t *testing.T) {
	t.Parallel()
	etcd := "NIXL_ETCD_ENDPOINTS=http://" + strings.Join(etcdtest.Start(t, 1).Endpoints(), ",")
	owner, caller := start(t, "owner", append(shortTimeout, etcd)...), start(t, "caller", append(shortTimeout, etcd)...)
	proxy, _ := owner.behindStalledProxy()
	proxy.Resume()
	x := owner.byName
	Eventually(t, "the fetch arrives", func() bool {
		_ = caller.byName.call(Context(t), proxy.Reroute(owner.engine.Ticket()), []byte{msgFetch})
		x.mu.Lock()
		defer x.mu.Unlock()
		return len(x.subscribers) == 1
	})
	awaitLoss := func() {
		Eventually(t, "both lose each other", func() bool { return len(owner.public.Peers())+len(caller.public.Peers()) == 0 })
	}

	proxy.StallAfter(0)
	Check(t, owner.Send("", "", owner.Metadata())) // which is under way at the loss
	awaitLoss()
	proxy.Resume()
	Eventually(t, "the metadata arrives", func() bool { return caller.knows("owner") })

	proxy.StallAfter(0)
	awaitLoss()
	Check(t, owner.Withdraw(""))
	proxy.Resume()
	Eventually(t, "the invalidation arrives", func() bool { return ErrOf(caller.remote("owner")) != nil })
}
