package nixl

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestNothingWaitsForAnAgentThatHasYetToAnswer(t *testing.T) {
	owner, reader := start(t, "owner"), start(t, "reader")
	memory := owner.register(owner.alloc(Noise(1, 1<<20)))
	proxy, metadata := owner.behindStalledProxy()
	reader.add(metadata)
	r, got := reader.prepareRead("owner", addr.DRAM, rowsOf(memory))
	Check(t, reader.Notify(Context(t), "owner", []byte("hello")))
	result := Begin(func() error { return reader.run(r) })
	WantPending(t, result, "the read")
	proxy.Resume()
	Check(t, Await(t, result, "the read"))
	WantBytes(t, got, memory)
	Eventually(t, "the notification", func() bool { return len(owner.Notifications()) == 1 })
}

func TestMetadataMayComeInAnyOrder(t *testing.T) {
	owner := start(t, "owner")
	outer := owner.register(owner.alloc(Noise(1, 300)))
	blobs := [][]byte{owner.Metadata()}
	owner.deregister(outer)
	inner := owner.register(outer[100:200])
	blobs = append(blobs, owner.Metadata())
	later := owner.register(outer[200:])
	blobs = append(blobs, Must(owner.PartialMetadata(addr.DRAM, rowsOf(later))))

	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0, 1}} {
		reader := start(t, "reader")
		for _, i := range order {
			reader.add(blobs[i])
		}
		reader.wantToRead("owner", inner)
		reader.wantToRead("owner", later)
		WantError(t, reader.Check("owner", addr.DRAM, rowsOf(outer)), errs.ErrNotFound)
	}
}

func TestPartialMetadataDropsOnlyWhatHasBeenDeregistered(t *testing.T) {
	owner, reader := start(t, "owner"), start(t, "reader")
	pool := owner.alloc(Noise(1, 300))
	tell := func(memory []byte) []byte {
		reader.add(Must(owner.PartialMetadata(addr.DRAM, rowsOf(owner.register(memory)))))
		return memory
	}
	outer, inner := tell(pool[:200]), tell(pool[50:100])
	tell(pool[200:])
	reader.wantToRead("owner", outer)
	owner.deregister(outer, inner)
	reader.wantToRead("owner", tell(pool[:150])) // as when an allocator gives the address to a smaller tensor
	reader.wantToRead("owner", pool[200:])
}

func TestCloseWaitsForANotificationToAnAgentThatHasBeenRemoved(t *testing.T) {
	receiver, sender := start(t, "receiver"), start(t, "sender")
	proxy, metadata := receiver.behindStalledProxy()
	sender.add(metadata)
	Check(t, sender.Notify(Context(t), "receiver", []byte("done")))
	Check(t, sender.RemoveRemote("receiver"))
	closed := Begin(sender.Close)
	WantPending(t, closed, "Close")
	proxy.Resume()
	Check(t, Await(t, closed, "Close"))
}

func TestARestartedAgentReplacesItsEarlierInstanceButNotALiveOne(t *testing.T) {
	first, second, reader := start(t, "owner"), start(t, "owner"), start(t, "reader")
	memory := second.register(first.register(reader.alloc(Noise(1, 100))))
	t.Cleanup(func() { Check(t, second.Close()) })
	old := first.Metadata()
	reader.add(old)
	r, _ := reader.prepareRead("owner", addr.DRAM, rowsOf(memory))
	WantError(t, ErrOf(reader.AddRemote(Context(t), second.Metadata())), errs.ErrExists, `"owner"`)
	Check(t, reader.run(r))

	Check(t, first.Close())
	reader.add(second.Metadata())
	WantError(t, reader.run(r), errs.ErrClosed)
	WantError(t, ErrOf(reader.AddRemote(Context(t), old)), errs.ErrExists) // which comes late
	reader.wantToRead("owner", memory)
}

// behindStalledProxy returns metadata whose agent does not answer until the proxy resumes.
func (a *testAgent) behindStalledProxy() (*fault.Proxy, []byte) {
	proxy := Must(fault.NewProxy(a.engine.Addr()))
	a.t.Cleanup(proxy.Close)
	proxy.StallAfter(0)
	m := Must(parseMetadata(a.Metadata()))
	m.ticket = proxy.Reroute(m.ticket)
	return proxy, m.encode()
}

func TestANameWaitsForItsSilentOwnerToAnswerOrBeLost(t *testing.T) {
	for _, answers := range []bool{true, false} {
		first, second, reader := start(t, "owner"), start(t, "owner"), start(t, "reader")
		proxy, metadata := first.behindStalledProxy()
		reader.add(metadata)
		WantError(t, ErrOf(reader.AddRemote(Cancelled(), second.Metadata())), context.Canceled)
		added := Begin(func() error { return ErrOf(reader.AddRemote(Context(t), second.Metadata())) })
		WantPending(t, added, "AddRemote")
		if answers {
			proxy.Resume()
			WantError(t, Await(t, added, "AddRemote"), errs.ErrExists)
		} else {
			proxy.Close()
			Check(t, Await(t, added, "AddRemote"))
		}
	}
}

func TestASilentAgentLosesItsNameLongBeforeItsTimeout(t *testing.T) {
	first, second, reader := start(t, "owner"), start(t, "owner"), start(t, "reader")
	memory := second.register(second.alloc(Noise(1, 100)))
	_, metadata := first.behindStalledProxy()
	reader.add(metadata)
	reader.replaceAfter = time.Millisecond
	reader.add(second.Metadata())
	reader.wantToRead("owner", memory)
}

func TestAnInstanceThatDialedAndCrashedIsReplacedBeforeItsTimeout(t *testing.T) {
	const tcp = "FERRY_TRANSPORT=tcp"
	first, second, reader := start(t, "owner", tcp), start(t, "owner", tcp), start(t, "reader", tcp)
	link, readers := reader.behindStalledProxy()
	address, firsts := first.behindStalledProxy()
	link.Resume()
	first.add(readers)
	Check(t, first.Notify(Context(t), "reader", nil))
	Eventually(t, "the link", func() bool { return len(reader.Notifications()) == 1 })
	reader.add(firsts)
	old := Must(reader.remote("owner")).peer

	address.Close()
	WantError(t, ErrOf(reader.AddRemote(Context(t), second.Metadata())), errs.ErrExists) // since the link still works
	link.Close()
	reader.add(second.Metadata())
	WantError(t, old.Err(), errs.ErrPeerLost)
}

func TestASenderThatGivesUpOnAFullOutboxHasSentNothing(t *testing.T) {
	receiver, sender := start(t, "receiver"), start(t, "sender")
	proxy, metadata := receiver.behindStalledProxy()
	sender.add(metadata)
	for range outboxLimit / wire.MaxNotification {
		Check(t, sender.Notify(Cancelled(), "receiver", make([]byte, wire.MaxNotification)))
	}
	patient := Begin(func() error { return sender.Notify(Context(t), "receiver", []byte("patient")) })
	WantPending(t, patient, "Notify")
	WantError(t, sender.Notify(Cancelled(), "receiver", []byte("impatient")), context.Canceled)
	proxy.Resume()
	Check(t, Await(t, patient, "Notify"))
	var got []Notification
	Eventually(t, "all arrive", func() bool {
		got = append(got, receiver.Notifications()...)
		return len(got) > outboxLimit/wire.MaxNotification
	})
	WantBytes(t, got[outboxLimit/wire.MaxNotification].Data, []byte("patient"))
}

func TestRemovingAnAgentLeavesItsOwnTransfersAlone(t *testing.T) {
	left, right := start(t, "left"), start(t, "right")
	mine, theirs := left.register(left.alloc(Noise(1, 100))), right.register(right.alloc(Noise(2, 100)))
	left.add(right.Metadata())
	right.add(left.Metadata())
	left.wantToRead("right", theirs)
	Check(t, left.RemoveRemote("right"))
	right.wantToRead("left", mine)
}

func TestAFullInboxDropsTheOldestAndSaysSo(t *testing.T) {
	receiver, sender := start(t, "receiver"), start(t, "sender")
	receiver.inbox.mu.Lock()
	receiver.inbox.limit = 2 * wire.NotificationCost(wire.MaxNotification)
	receiver.inbox.mu.Unlock()
	sender.add(receiver.Metadata())
	for i := range byte(6) { // more than the engine and the outbox hold
		Check(t, sender.Notify(Context(t), "receiver", Filled(i, wire.MaxNotification)))
	}
	Check(t, Must(sender.remote("receiver")).peer.Notify(Context(t), 0, Filled(6, wire.MaxNotification)))
	var got []byte
	for _, notification := range receiver.Notifications() {
		got = append(got, notification.Data[0])
	}
	if !slices.Equal(got, []byte{5, 6}) || !receiver.hasLogged("dropped=4") {
		t.Errorf("kept %v, and logged %s", got, &receiver.logged)
	}
}

func TestTheEnvironmentHasTheDefaultsOfNIXL(t *testing.T) {
	for _, c := range []struct{ backend, given, name, want string }{
		{"UCX", "FERRY_LISTEN=", settings.Listen, ":0"},
		{"UCX", "", settings.Listen, "127.0.0.1:0"},
		{"UCX", "", settings.PeerTimeout, "2m30s"},
		{"UCX", "FERRY_PEER_TIMEOUT=5", settings.PeerTimeout, "5"},
		{"UCX", "UCX_IB_GID_INDEX=3", settings.GID, "3"},
		{"UCX", "UCX_IB_GID_INDEX=3 FERRY_RDMA_GID=1", settings.GID, "1"},
		{"Mooncake", "UCX_IB_GID_INDEX=3", settings.GID, ""},
		{"LIBFABRIC", "", settings.Transport, "shm,fabric,tcp"},
		{"LIBFABRIC", "FERRY_TRANSPORT=tcp", settings.Transport, "tcp"},
		{"UCX", "NIXL_ETCD_ENDPOINTS=a:1", settings.EtcdEndpoints, "a:1"},
		{"UCX", "NIXL_ETCD_ENDPOINTS=a:1 FERRY_ETCD_ENDPOINTS=b:1", settings.EtcdEndpoints, "b:1"},
		{"UCX", "NIXL_ETCD_ENDPOINTS=a:1 NIXL_ETCD_NAMESPACE=/n", settings.EtcdPrefix, "/n"},
		{"UCX", "NIXL_ETCD_NAMESPACE=/n", settings.EtcdPrefix, ""},
	} {
		options := Options{Backend: c.backend, Getenv: environment(strings.Fields(c.given)...)}
		getenv, _ := options.environment()
		if got := getenv(c.name); got != c.want {
			t.Errorf("with %q, %s is %q, not %q", c.given, c.name, got, c.want)
		}
	}
}

func TestIgnoredSettingsOfUCXAreLoggedOnce(t *testing.T) {
	warnOfUCX = sync.Once{}
	var log strings.Builder
	for range 2 {
		Check(t, Must(New(Options{Name: "a", Backend: "UCX", ListenPort: NoListener, Getenv: environment("UCX_TLS=rc"), Log: &log})).Close())
	}
	if strings.Count(log.String(), "UCX_TLS") != 1 {
		t.Fatal("logged", &log)
	}
}

func FuzzMetadata(f *testing.F) {
	ticket := wire.Ticket{Addresses: []string{"127.0.0.1:1"}}.Encode()
	whole := (&metadata{
		name: "name", ticket: ticket,
		Snapshot: addr.Snapshot{
			Generation: 3,
			Shared:     []addr.SharedRange{{Kind: addr.VRAM, Row: addr.Row{Addr: 1 << 40, Len: 100, Device: 2}, Descriptor: wire.Descriptor{ID: 7, Size: 100}}},
			Omitted:    []addr.OmittedRange{{Kind: addr.VRAM, Row: addr.Row{Addr: 1 << 40, Len: 200, Device: 2}, Since: 1}},
		},
	}).encode()
	for n := range whole {
		if _, err := parseMetadata(whole[:n]); err == nil {
			f.Errorf("%d bytes of %d are enough", n, len(whole))
		}
	}
	f.Add(whole)
	f.Fuzz(func(t *testing.T, blob []byte) {
		m, err := parseMetadata(blob)
		if err != nil && !errors.Is(err, errs.ErrProtocol) {
			t.Fatal(err)
		} else if err == nil {
			WantBytes(t, Must(parseMetadata(m.encode())).encode(), m.encode())
		}
	})
}
