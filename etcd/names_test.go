package etcd_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestConnectByName(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	client := c.Client()
	for name, cfg := range map[string]ferry.Config{"open": {}, "secret": {Secret: []byte("known to both of them")}, "tls": {TLS: Certified(1)}} {
		t.Run(name, func(t *testing.T) {
			cfg.Directory = open(t, configFor(c))
			early := newAgent(t, "early", cfg)
			waiting := Begin(func() error { return ErrOf(early.Connect(Context(t), "late")) })
			WantPending(t, waiting, "a connection to nobody")
			late := newAgent(t, "late", cfg)
			Check(t, Await(t, waiting, "the connection"))
			wantTransfer(t, early, connect(t, early, "late"), late)
			third := newAgent(t, "third", cfg)
			wantTransfer(t, third, connect(t, third, "early"), early)

			for _, record := range records(t, client) {
				if strings.Contains(string(record.Value), `"key"`) != (name == "open") {
					t.Errorf("%s holds %s", record.Key, record.Value)
				}
			}
		})
	}
}

func TestAWrongSecretIsDeniedWithoutWaitingForTheLease(t *testing.T) {
	t.Parallel()
	dir := open(t, configFor(etcdtest.Start(t, 1)))
	newAgent(t, "owner", ferry.Config{Directory: dir, Secret: []byte("the right secret")})
	wrong := newAgent(t, "wrong", ferry.Config{Directory: dir, Secret: []byte("the wrong secret")})
	WantError(t, ErrOf(wrong.Connect(Context(t), "owner")), ferry.ErrDenied)
}

func TestPrefixesKeepAgentsApart(t *testing.T) {
	t.Parallel()
	cfg := configFor(etcdtest.Start(t, 1))
	outer := open(t, cfg)
	cfg.Prefix = "/ferry/agents/"
	inner := open(t, cfg)
	a := join(t, outer, "a")
	join(t, inner, "a")
	join(t, inner, "b")
	awaitListed(t, inner, "a", "b")
	if got, want := fmt.Sprint(Must(outer.Agents(Context(t)))), "[{a ["+a.Addr()+"]}]"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	WantError(t, ErrOf(a.Connect(ctx, "b")), context.DeadlineExceeded, `"b"`, cfg.Endpoints[0])
}

func TestADuplicateIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	dir, client := open(t, configFor(c)), c.Client()
	w := watch(t, dir)

	const contenders = 8
	agents, failures := make([]*ferry.Agent, contenders), make([]error, contenders)
	var racing errgroup.Group
	for i := range contenders {
		racing.Go(func() error {
			agents[i], failures[i] = ferry.NewAgent("same", ferry.Config{Directory: dir})
			return nil
		})
	}
	Check(t, racing.Wait())
	var winners []*ferry.Agent
	for i, err := range failures {
		if err == nil {
			winners = append(winners, agents[i])
			defer agents[i].Close()
		} else {
			WantError(t, err, ferry.ErrExists, "same", "live holder")
		}
	}
	if len(winners) != 1 || len(records(t, client)) != 1 {
		t.Fatalf("%d have won, and etcd holds %v", len(winners), records(t, client))
	}
	Eventually(t, "one lease to be left", func() bool { return len(Must(client.Leases(Context(t))).Leases) == 1 })

	other := join(t, dir, "other")
	wantTransfer(t, other, connect(t, other, "same"), winners[0])
	w.awaitPresent("other", "same")
	Check(t, winners[0].Close())
	w.want("-same")
	join(t, dir, "same")
	w.want("+same")
}

func TestAHolderThatRenewsButNeverAnswersKeepsItsName(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	ctx, cfg, client := Context(t), configFor(c), c.Client()
	cfg.Timeout = 5 * time.Second
	dir, lease := open(t, cfg), Must(client.Grant(ctx, 3)).ID
	Must(client.KeepAlive(ctx, lease))
	Must(client.Put(ctx, "/ferry/agents/a", "not Ferry's", clientv3.WithLease(lease)))
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Directory: dir})), ferry.ErrExists, "neither answered")
}

func TestLivenessChecksDoNotShowInAWatch(t *testing.T) {
	t.Parallel()
	dir := open(t, configFor(etcdtest.Start(t, 1)))
	join(t, dir, "b")
	join(t, dir, "a")
	w := watch(t, dir)
	w.want("+a", "+b")
	for range 3 {
		WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Directory: dir})), ferry.ErrExists)
	}
	join(t, dir, "c")
	w.want("+c")
}

func TestEntriesThatCannotBeReadAffectNothingElse(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	ctx, dir, client := Context(t), open(t, configFor(c)), c.Client()
	a, w := join(t, dir, "a"), watch(t, dir)
	w.want("+a")
	for name, bad := range map[string]struct{ value, phrase string }{
		"later":   {`{"version":2,"addresses":{}}`, "format version 2"},
		"damaged": {"\x1b[2J", "damaged"},
		"huge":    {strings.Repeat(" ", 1<<20), "bytes"},
	} {
		Must(client.Put(ctx, "/ferry/agents/"+name, bad.value))
		err := ErrOf(a.Connect(ctx, name))
		WantError(t, err, nil, name, bad.phrase)
		WantPlainText(t, err)
		WantError(t, ErrOf(ferry.NewAgent(name, ferry.Config{Directory: dir})), ferry.ErrExists, "no lease")
	}
	join(t, dir, "b")
	w.want("+b")
	awaitListed(t, dir, "a", "b")
}

func TestTheDirectoryMayCloseBeforeItsAgents(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	ctx, dir := Context(t), open(t, configFor(c))
	a, b := join(t, dir, "a"), join(t, dir, "b")
	peer := connect(t, a, "b")
	connecting := Begin(func() error { return ErrOf(a.Connect(ctx, "nobody")) })
	watching := func() (last error) {
		for _, last = range dir.Watch(ctx) {
			continue
		}
		return last
	}
	watched := Begin(watching)
	WantPending(t, watched, "the end of the watch")

	Check(t, dir.Close())
	for _, err := range []error{
		Await(t, connecting, "Connect"), Await(t, watched, "Watch"), watching(), ErrOf(dir.Agents(ctx)),
		ErrOf(a.Connect(ctx, "nobody")), ErrOf(ferry.NewAgent("c", ferry.Config{Directory: dir})),
	} {
		WantError(t, err, ferry.ErrClosed)
	}
	awaitListed(t, open(t, configFor(c)))
	wantTransfer(t, a, peer, b)
}

func TestTwoHundredAgents(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	dir := open(t, configFor(c))
	w := watch(t, dir)
	names, agents := make([]string, 200), make([]*ferry.Agent, 200)
	for i := range names {
		names[i] = fmt.Sprintf("worker-%03d", i)
	}
	each := func(do func(i int) error) {
		var all errgroup.Group
		for i := range names {
			all.Go(func() error { return do(i) })
		}
		Check(t, all.Wait())
	}
	each(func(i int) (err error) {
		agents[i], err = ferry.NewAgent(names[i], ferry.Config{Directory: dir, PeerTimeout: Patience})
		if err != nil {
			return err
		}
		t.Cleanup(func() { agents[i].Close() })
		return ErrOf(agents[i].Connect(Context(t), names[(i+1)%len(names)]))
	})
	w.awaitPresent(names...)

	c.Wipe()
	awaitListed(t, dir, names...)
	each(func(i int) error { return agents[i].Close() })
	join(t, dir, "last")
	if listed := Must(dir.Agents(Context(t))); len(listed) > 1 {
		t.Fatalf("%d closed agents are still listed", len(listed)-1)
	}
	w.awaitPresent("last")
}

// A peer reaches named shares whichever side has dialed, so being listed must not stand in for the secret.
func TestAnAgentWithASecretTakesNoKeyFromTheDirectory(t *testing.T) {
	t.Parallel()
	dir := open(t, configFor(etcdtest.Start(t, 1)))
	unguarded := join(t, dir, "unguarded")
	guarded := newAgent(t, "guarded", ferry.Config{Directory: dir, Secret: []byte("known to one of them")})
	WantError(t, ErrOf(guarded.Connect(Context(t), "unguarded")), ferry.ErrDenied, "secret")
	WantError(t, ErrOf(unguarded.Connect(Context(t), "guarded")), ferry.ErrDenied, "secret")
}
