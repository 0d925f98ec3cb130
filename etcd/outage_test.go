package etcd_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestTransfersGoOnWhileEtcdIsDown(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	cfg := configFor(c)
	dir := open(t, cfg)
	cfg.Timeout = 3 * time.Second
	hasty := open(t, cfg)
	a, b, leaver := join(t, dir, "a"), join(t, dir, "b"), join(t, dir, "leaver")
	peer, w := connect(t, a, "b"), watch(t, dir)
	w.want("+a", "+b", "+leaver")

	c.Kill()
	wantTransfer(t, a, peer, b)
	Check(t, leaver.Close())
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	failing := Begin(func() error { return ErrOf(a.Connect(ctx, "nobody")) })
	listing := Begin(func() error { return ErrOf(hasty.Agents(t.Context())) })
	WantError(t, ErrOf(ferry.NewAgent("c", ferry.Config{Directory: hasty})), nil, c.Endpoints()[0], "refused")
	WantError(t, Await(t, failing, "Connect"), context.DeadlineExceeded, "could not be reached", "refused")
	WantError(t, Await(t, listing, "Agents"), nil, "could not be reached", "refused")

	waiting := Begin(func() error { return ErrOf(a.Connect(Context(t), "c")) })
	c.Restart()
	join(t, dir, "c")
	Check(t, Await(t, waiting, "the connection"))
	w.want("+c")
}

func TestAWipedStoreIsFilledAgain(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	dir, client := open(t, configFor(c)), c.Client()
	for range 50 { // so that the new store's revisions are lower
		Must(client.Put(Context(t), "other", ""))
	}
	a, leaver, w := join(t, dir, "a"), join(t, dir, "leaver"), watch(t, dir)
	w.want("+a", "+leaver")
	waiting := Begin(func() error { return ErrOf(a.Connect(Context(t), "b")) })

	c.Kill()
	Check(t, leaver.Close())
	c.Wipe()
	b := join(t, dir, "b")
	Check(t, Await(t, waiting, "the connection"))
	awaitListed(t, dir, "a", "b")
	w.awaitPresent("a", "b")
	wantTransfer(t, b, connect(t, b, "a"), a)
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Directory: dir})), ferry.ErrExists, "live holder")
}

func TestAFullStoreIsNamedAndTakesNoNewAgent(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	dir := open(t, configFor(c))
	a, b := join(t, dir, "a"), join(t, dir, "b")
	full := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE}
	Must(pb.NewMaintenanceClient(c.Client().ActiveConnection()).Alarm(Context(t), full))
	WantError(t, ErrOf(ferry.NewAgent("c", ferry.Config{Directory: dir})), ferry.ErrLimit, "database space exceeded")
	wantTransfer(t, b, connect(t, b, "a"), a)
}

func TestALostEntryIsPutBack(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	ctx, dir, client := Context(t), open(t, configFor(c)), c.Client()
	join(t, dir, "a")
	w := watch(t, dir)
	w.want("+a")
	Must(client.Delete(ctx, "/ferry/agents/a"))
	w.want("-a", "+a")
	Must(client.Revoke(ctx, clientv3.LeaseID(records(t, client)[0].Lease)))
	w.want("-a", "+a")
}

func TestClosingLeavesAnotherHoldersEntry(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	client, log := c.Client(), new(logBuffer)
	a := newAgent(t, "a", ferry.Config{Directory: open(t, configFor(c)), Logger: log.logger()})
	Must(client.Put(Context(t), "/ferry/agents/a", "another's"))
	log.await(t, "another instance has taken the name")
	Check(t, a.Close())
	if left := records(t, client); len(left) != 1 || string(left[0].Value) != "another's" {
		t.Fatalf("etcd holds %v", left)
	}
}

func TestALeaseIsRenewed(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	cfg, client := configFor(c), c.Client()
	cfg.Lease = 9 * time.Second
	join(t, open(t, cfg), "a")
	first := records(t, client)[0]
	for range 2 {
		least := int64(cfg.Lease)
		Eventually(t, "the time to live to rise", func() bool {
			left := Must(client.TimeToLive(Context(t), clientv3.LeaseID(first.Lease))).TTL
			least = min(least, left)
			return left > least
		})
	}
	if records(t, client)[0].CreateRevision != first.CreateRevision {
		t.Fatal("the entry was lost and put back")
	}
}

func TestAWatchCatchesUpAfterCompaction(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	cfg, client := configFor(c), c.Client()
	dir, proxy := open(t, cfg), Must(fault.NewProxy(cfg.Endpoints[0]))
	t.Cleanup(proxy.Close)
	join(t, dir, "stayer")
	leaver, restarter := join(t, dir, "leaver"), join(t, dir, "restarter")
	cfg.Endpoints = []string{proxy.Addr()}
	w := watch(t, open(t, cfg))
	w.want("+leaver", "+restarter", "+stayer")

	proxy.Hold(fault.Any)
	Check(t, leaver.Close())
	Check(t, restarter.Close())
	join(t, dir, "restarter")
	join(t, dir, "newcomer")
	Must(client.Compact(Context(t), Must(client.Put(Context(t), "other", "")).Header.Revision, clientv3.WithCompactPhysical()))
	proxy.Reset(fault.Any)
	proxy.Resume()
	w.want("-leaver", "+newcomer", "-restarter", "+restarter")
	join(t, dir, "last")
	w.want("+last")
}

func TestAReaderThatFallsFarBehindCatchesUp(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	ctx, dir, client := Context(t), open(t, configFor(c)), c.Client()
	first, w := join(t, dir, "first"), watch(t, dir)
	w.want("+first")
	Check(t, first.Close()) // the watcher now waits for this change to be read

	var revision int64
	for i := range 1500 { // more than etcd and gRPC buffer
		revision = Must(client.Put(ctx, fmt.Sprint("/ferry/agents/noise", i%4), strings.Repeat("x", 8<<10))).Header.Revision
	}
	join(t, dir, "last")
	Must(client.Compact(ctx, revision))
	w.want("-first", "+last")
}

func TestAConnectionThatGoesSilentIsReplaced(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	cfg := configFor(c)
	dir, proxy := open(t, cfg), Must(fault.NewProxy(cfg.Endpoints[0]))
	t.Cleanup(proxy.Close)
	join(t, dir, "a")
	cfg.Endpoints = []string{proxy.Addr()}
	w := watch(t, open(t, cfg))
	w.want("+a")
	proxy.Hold(proxy.Connections() - 1)
	join(t, dir, "b")
	w.want("+b")
}

func TestTheLeaderOfThreeIsKilled(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 3)
	dir := open(t, configFor(c))
	a, b, w := join(t, dir, "a"), join(t, dir, "b"), watch(t, dir)
	w.want("+a", "+b")

	leader := c.Leader()
	c.Kill(leader)
	late := join(t, open(t, configFor(c)), "late")
	wantTransfer(t, late, connect(t, late, "a"), a)
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Directory: dir})), ferry.ErrExists, "live holder")
	w.want("+late")
	Check(t, b.Close())
	w.want("-b")

	// One of the three deaths must be that of the member in use.
	for i := range 2 {
		c.Restart()
		c.Kill((leader + 1 + i) % 3)
		name := fmt.Sprint("later", i)
		join(t, dir, name)
		w.want("+" + name)
	}
}

func TestAMemberWithoutALeaderIsNotWaitedOn(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 3)
	cfg := configFor(c)
	cfg.Endpoints = cfg.Endpoints[:1]
	dir := open(t, cfg)
	join(t, dir, "a")
	w := watch(t, dir)
	w.want("+a")

	c.Kill(1, 2)
	Eventually(t, "the error to say that there is no leader", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := ErrOf(dir.Agents(ctx))
		return err != nil && strings.Contains(err.Error(), "no leader")
	})
	c.Restart()
	join(t, dir, "b")
	w.want("+b")
}

func TestOneFrozenMemberIsPassedOver(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 3)
	cfg := configFor(c)
	cfg.Lease = 6 * time.Second // a first try lasts a third of it
	follower := (c.Leader() + 1) % 3
	dir := open(t, cfg)
	c.Freeze(follower)
	// Each directory starts with a member of its own choosing.
	var opening errgroup.Group
	for range 20 {
		opening.Go(func() error {
			dir, err := etcd.Open(Context(t), cfg)
			if err != nil {
				return err
			}
			return dir.Close()
		})
	}
	a, b := join(t, dir, "a"), join(t, dir, "b")
	wantTransfer(t, a, connect(t, a, "b"), b)
	Check(t, opening.Wait())
	c.Thaw(follower)
}
