package nixl

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func (a *testAgent) listener() string { return a.byAddress.engine.Addr() }

func TestMetadataIsFetchedSentAndWithdrawnByAddress(t *testing.T) {
	listener, caller := startOn(t, "listener", 0), start(t, "caller")
	theirs, mine := listener.register(listener.alloc(Noise(1, 100))), caller.register(caller.alloc(Noise(2, 100)))
	Check(t, caller.Fetch("listener", listener.listener(), ""))
	Check(t, caller.Send(listener.listener(), "", caller.Metadata()))
	Eventually(t, "both know each other", func() bool { return caller.knows("listener") && listener.knows("caller") })
	caller.wantToRead("listener", theirs)
	listener.wantToRead("caller", mine)
	Check(t, caller.Withdraw(listener.listener()))
	Eventually(t, "the caller is forgotten", func() bool { return !listener.knows("caller") })
	if address := caller.listener(); address != "" {
		t.Errorf("an agent with no listener has opened %s", address)
	}
}

func TestAListenerWithASecretTellsOnlyThoseWhoHaveIt(t *testing.T) {
	listener := startOn(t, "listener", 0, "FERRY_SECRET=ours, and long enough")
	member, outsider := start(t, "member", "FERRY_SECRET=ours, and long enough"), start(t, "outsider")
	Check(t, member.Fetch("listener", listener.listener(), ""))
	Check(t, outsider.Fetch("listener", listener.listener(), ""))
	Eventually(t, "both are answered", func() bool { return member.knows("listener") && outsider.hasLogged("denied") })
	WantError(t, outsider.Check("listener", addr.DRAM, nil), errs.ErrNotFound)
}

func TestAWithdrawalByAnotherAgentOfTheNameIsIgnored(t *testing.T) {
	listener, first, second := startOn(t, "listener", 0), start(t, "caller"), start(t, "caller")
	listener.add(first.Metadata())
	Check(t, second.Withdraw(listener.listener()))
	Check(t, second.Send(listener.listener(), "", second.Metadata()))
	Eventually(t, "the second is refused", func() bool { return listener.hasLogged("and is alive") })
	if Must(listener.remote("caller")).instance != Must(parseMetadata(first.Metadata())).instance {
		t.Error("the first has been displaced")
	}
}

func TestAnAgentIsNeitherReachedNorListedUntilItListens(t *testing.T) {
	etcd := "NIXL_ETCD_ENDPOINTS=http://" + strings.Join(etcdtest.Start(t, 1).Endpoints(), ",")
	late := Closing(t, Must(New(Options{Name: "late", ListenPort: NoListener, Getenv: environment(etcd), Log: io.Discard})))
	if address := late.engine.Addr(); address != "" {
		t.Fatalf("it listens on %s", address)
	}
	sameName := start(t, "late", etcd)
	WantError(t, late.Listen(), errs.ErrExists)
	Check(t, sameName.Close())
	Check(t, late.Listen())
	Check(t, late.Send("", "all", late.Metadata()))
	caller := start(t, "caller", etcd)
	Check(t, caller.Fetch("late", "", "all"))
	Eventually(t, "it is found by its name", func() bool { return caller.knows("late") })
}

func TestACallerThatTakesNoRepliesGetsNoMore(t *testing.T) {
	listener := startOn(t, "listener", 0)
	stalled := Must(ferry.NewAgent("stalled", ferry.Config{Secret: []byte(handshake.NoSecret)}))
	defer stalled.Close()
	peer := Must(hook.Follow(stalled).Connect(Context(t), listener.listener()))
	for range maxReplies + 1 {
		Check(t, peer.Notify(Context(t), exchangeChannel, []byte{msgFetch}))
	}
	Eventually(t, "a refusal", func() bool { return listener.hasLogged("has not taken the earlier replies") })
}

func TestAListenPortInUseLeavesNothingBehind(t *testing.T) {
	taken := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { Check(t, taken.Close()) }()
	options := Options{Name: "agent", ListenPort: taken.Addr().(*net.TCPAddr).Port, Getenv: environment(), Log: io.Discard}
	WantError(t, ErrOf(New(options)), nil, "address already in use")
}

func TestMetadataIsPublishedAndWithdrawnByName(t *testing.T) {
	WantError(t, start(t, "alone").Fetch("owner", "", "all"), errs.ErrRange, "NIXL_ETCD_ENDPOINTS")
	etcd := []string{"NIXL_ETCD_ENDPOINTS=http://" + strings.Join(etcdtest.Start(t, 1).Endpoints(), ","), "NIXL_ETCD_NAMESPACE=/nixl/agents"}
	early := start(t, "early", etcd...)
	Check(t, early.Fetch("owner", "", "all")) // before it exists, or has published

	owner, late := startOn(t, "owner", 0, etcd...), start(t, "late", etcd...)
	first, second := owner.register(owner.alloc(Noise(1, 100))), owner.register(owner.alloc(Noise(2, 100)))
	Check(t, owner.Send("", "part", Must(owner.PartialMetadata(addr.DRAM, rowsOf(first)))))
	Check(t, late.Fetch("owner", "", "part"))
	Eventually(t, "the part is fetched", func() bool { return late.knows("owner") })
	late.wantToRead("owner", first)
	WantError(t, late.Check("owner", addr.DRAM, rowsOf(second)), errs.ErrNotFound)
	WantError(t, early.Check("owner", addr.DRAM, nil), errs.ErrNotFound)

	Check(t, owner.Send("", "all", owner.Metadata()))
	Eventually(t, "the early fetch is answered", func() bool { return early.knows("owner") })
	early.wantToRead("owner", second)
	Check(t, owner.Withdraw(""))
	Eventually(t, "both forget", func() bool { return !early.knows("owner") && !late.knows("owner") })
}
