package group

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// An etcdFixture is a real etcd, which must be empty once the test's groups
// have formed.
type etcdFixture struct {
	t      *testing.T
	dir    *etcd.Directory
	client *clientv3.Client
}

func newEtcdFixture(t *testing.T) *etcdFixture {
	cluster := etcdtest.Start(t, 1)
	// The lease outlasts the test, so whatever goes has been withdrawn.
	dir := Closing(t, Must(etcd.Open(Context(t), etcd.Config{Endpoints: cluster.Endpoints(), Lease: time.Hour, Timeout: Patience})))
	return &etcdFixture{t, dir, cluster.Client()}
}

func (v *etcdFixture) configs(name string, size int, agent ferry.Config) (configs []Config) {
	agent.Directory, agent.Listen = v.dir, "127.0.0.1:0"
	for rank := range size {
		configs = append(configs, Config{Rank: rank, Size: size, Root: name, Agent: agent})
	}
	return configs
}

func (v *etcdFixture) entries() (values []string) {
	for _, record := range Must(v.client.Get(Context(v.t), "", clientv3.WithPrefix())).Kvs {
		values = append(values, string(record.Value))
	}
	return values
}

func (v *etcdFixture) awaitEntry() string {
	Eventually(v.t, "rank 0 to be listed", func() bool { return len(v.entries()) > 0 })
	return v.entries()[0]
}

func (v *etcdFixture) wantEmpty() {
	v.t.Helper()
	Eventually(v.t, "etcd to be empty", func() bool {
		return len(v.entries()) == 0 && len(Must(v.client.Leases(Context(v.t))).Leases) == 0
	})
}

// runRank is a rank's whole life. It fails if the others have not given the
// same mark.
func runRank(ctx context.Context, cfg Config, mark int) error {
	g, err := Join(ctx, cfg)
	if err != nil {
		return err
	}
	marks := make([]int, cfg.Size)
	return errors.Join(Allgather(ctx, g, marks, []int{mark}, nil), equal(marks, slices.Repeat([]int{mark}, cfg.Size)), g.Close())
}

func beginAll(ctx context.Context, configs ...Config) <-chan error {
	return Begin(func() error {
		return errors.Join(atOnce(len(configs), func(i int) error { return runRank(ctx, configs[i], 0) })...)
	})
}

func TestRanksMeetByNameWhoeverComesFirst(t *testing.T) {
	v, ctx := newEtcdFixture(t), Context(t)
	for name, agent := range map[string]ferry.Config{"open": {}, "secret": overShm.agent(), "tls": overTLS.agent()} {
		configs := v.configs(name, 3, agent)
		early := beginAll(ctx, configs[1])
		WantPending(t, early, "a rank without rank 0")
		root := beginAll(ctx, configs[0])
		if entry := v.awaitEntry(); strings.Contains(entry, `"key"`) != (name == "open") {
			t.Errorf("the entry of %q is %s", name, entry)
		}
		Check(t, errors.Join(runRank(ctx, configs[2], 0), Await(t, early, "rank 1"), Await(t, root, "rank 0")))
		v.wantEmpty()
	}
}

func TestAGroupIsListedOnlyWhileItMeets(t *testing.T) {
	v := newEtcdFixture(t)
	ranks := joinAll(t, v.configs("job", 2, ferry.Config{}))
	v.wantEmpty()
	Check(t, v.dir.Close())
	run(t, ranks, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })
}

func TestGroupsOfTwoNamesMeetAtOnceAndAgain(t *testing.T) {
	v, ctx := newEtcdFixture(t), Context(t)
	for _, agent := range []ferry.Config{{}, overShm.agent()} {
		configs := append(v.configs("one", 3, agent), v.configs("other", 3, agent)...)
		checkAll(t, atOnce(len(configs), func(i int) (err error) {
			for turn := 0; turn < 3 && err == nil; turn++ {
				err = runRank(ctx, configs[i], 10*turn+i/3)
			}
			return err
		}))
		v.wantEmpty()
	}
}

func TestASecondRankZeroIsRefusedTheName(t *testing.T) {
	v, ctx := newEtcdFixture(t), Context(t)
	configs := v.configs("job", 2, ferry.Config{})
	first := beginAll(ctx, configs[0])
	v.awaitEntry()
	WantError(t, runRank(ctx, configs[0], 0), ferry.ErrExists, "rank 0", `"job"`)
	Check(t, errors.Join(runRank(ctx, configs[1], 0), Await(t, first, "rank 0")))
	v.wantEmpty()
}

func TestARankThatNeverComesToANameIsNamed(t *testing.T) {
	v := newEtcdFixture(t)
	for present, phrase := range []string{"rank 1 never came", "rank 0 never came"} {
		cfg := v.configs("job", 2, ferry.Config{})[present]
		cfg.Timeout = time.Second
		WantError(t, runRank(Context(t), cfg, 0), ferry.ErrPeerLost, phrase)
		v.wantEmpty()
	}
}

func TestARankWithASecretMeetsOnlyThoseWithTheSame(t *testing.T) {
	v := newEtcdFixture(t)
	for _, agents := range [][2]ferry.Config{{{}, overShm.agent()}, {overShm.agent(), {}}} {
		ctx, cancel := context.WithCancel(Context(t))
		root := beginAll(ctx, v.configs("job", 2, agents[0])[0])
		WantError(t, runRank(ctx, v.configs("job", 2, agents[1])[1], 0), ferry.ErrDenied, "rank 0")
		cancel()
		WantError(t, Await(t, root, "rank 0"), context.Canceled)
		v.wantEmpty()
	}
}

func TestClosingTheDirectoryEndsTheWaitForRankZero(t *testing.T) {
	v := newEtcdFixture(t)
	waiting := beginAll(t.Context(), v.configs("job", 2, ferry.Config{})[1])
	WantPending(t, waiting, "a rank without rank 0")
	Check(t, v.dir.Close())
	WantError(t, Await(t, waiting, "the rank"), ferry.ErrClosed)
}
