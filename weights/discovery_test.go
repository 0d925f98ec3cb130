package weights_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/weights"
)

func TestAServerThatStartsFirstFindsTheTrainerAtItsAddress(t *testing.T) {
	address := FreeAddress(t).String()
	s := newServer(t, "server", whole, weights.Discovery{Seeds: []string{SilentAddress(t), address}}, func(cfg *ferry.Config) { cfg.PeerTimeout = Pause })
	Eventually(t, "the cause", func() bool {
		return strings.Contains(ErrOf(s.Update(briefly(t))).Error(), "no publisher has been found; ferry: connect")
	})
	Check(t, s.Close())

	s = newServer(t, "server", whole, weights.Discovery{Seeds: []string{address}})
	update := s.begin()
	newTrainer(t, 1, func(cfg *ferry.Config) { cfg.Listen = address }).publish(1, content(1))
	Check(t, Await(t, update, "the update"))
	s.holds(1, content(1))
}

func TestAnyMemberLeadsToTheTrainerAndTicketsNeedNoSecret(t *testing.T) {
	noSecret := func(cfg *ferry.Config) { cfg.Secret = nil }
	tr := newTrainer(t, 1, noSecret)
	first := newServer(t, "first", whole, weights.Discovery{Seeds: []string{tr.agents[0].Ticket()}}, noSecret)
	find := func(context.Context) ([]string, error) { return []string{first.agent.Ticket()}, nil }
	second := newServer(t, "second", whole, weights.Discovery{Find: find}, noSecret)
	tr.publish(1, content(1))
	second.update(1, content(1))
	want(t, "the first's result", first.update(1, content(1)), weights.Result{Step: 1, Bytes: modelSize})
}

func TestATrainerMayLookForItsServers(t *testing.T) {
	s, agent := newServer(t, "server", whole, weights.Discovery{}), newAgent(t, "trainer")
	p := Closing(t, Must(weights.NewPublisher(agent, "policy", whole.in(Must(agent.Register(content(1)))), weights.PublisherConfig{Discovery: at(s.agent)})))
	Must(p.Publish(Context(t), 1))
	s.update(1, content(1))
}

func TestDescribeNeedsEveryRankButNoVersion(t *testing.T) {
	agents := []*ferry.Agent{newAgent(t, "0"), newAgent(t, "1")}
	join := func(rank int) {
		c := cut{0, rank, 2}
		cfg := weights.PublisherConfig{Discovery: at(agents[0]), Rank: rank, Ranks: 2}
		Closing(t, Must(weights.NewPublisher(agents[rank], "policy", c.in(Must(agents[rank].Alloc(c.size()))), cfg)))
	}
	join(0)
	curious := newAgent(t, "curious")
	Eventually(t, "the cause", func() bool {
		return strings.Contains(ErrOf(weights.Describe(briefly(t), curious, "policy", at(agents[0]))).Error(), "ranks have not joined")
	})
	join(1)
	want(t, "the tensors", fmt.Sprint(Must(weights.Describe(Context(t), curious, "policy", at(agents[1])))), "[{a U8 [1024 1024]} {b U8 [1024 1024]}]")
}

func TestSeedsThatCanNeverWorkAreAnError(t *testing.T) {
	tr := newTrainer(t, 1)
	agent := newAgent(t, "server", func(cfg *ferry.Config) { cfg.Secret = []byte("some other long secret") })
	for seed, kind := range map[string]error{tr.agents[0].Addr(): ferry.ErrDenied, "no-port": ferry.ErrNotFound, "": ferry.ErrRange} {
		d := weights.Discovery{Seeds: []string{seed}}
		WantError(t, ErrOf(weights.Describe(Context(t), agent, "policy", d)), kind)
		WantError(t, ErrOf(weights.NewSubscriber(agent, "policy", weights.Model{}, weights.SubscriberConfig{Discovery: d})), kind)
	}
}

func TestMembersFindEachOtherInEtcdWithTheTrainerOrWithout(t *testing.T) {
	dir := Closing(t, Must(etcd.Open(Context(t), etcd.Config{Endpoints: etcdtest.Start(t, 1).Endpoints()})))
	listed := func(cfg *ferry.Config) { cfg.Directory = dir }
	d := weights.Discovery{Find: dir.Names}
	first := newServer(t, "first", whole, d, listed)
	tr := newTrainer(t, 2, listed)
	byName := newServer(t, "by name", whole, weights.Discovery{Seeds: []string{"trainer-0"}}, listed)
	tr.publish(1, content(1))
	first.update(1, content(1))
	byName.update(1, content(1))
	tr.die()
	newServer(t, "late", whole, d, listed).update(1, content(1))
}
