package metrics_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/metrics"
)

func TestPeersAndSharesAddNoSeries(t *testing.T) {
	const peers = 200
	owner := conformance.NewAgent(t, "owner", ferry.Config{})
	memory := Must(owner.Alloc(8))
	before := slices.Sorted(maps.Keys(scrape(t, owner)))
	for i := range peers {
		// Most use TCP, to spare the memory of 200 pairs of rings.
		config := tcpOnly()
		if i%20 == 0 {
			config = ferry.Config{}
		}
		p := conformance.Connect(t, conformance.NewAgent(t, fmt.Sprint("peer-", i), config), owner.Ticket())
		p.Owner = owner
		_, remote := p.Share(memory.All())
		Check(t, p.Copy(p.Local(make([]byte, 8)).All(), remote.All()))
		WantError(t, ErrOf(p.Peer.Open(p.Ctx, fmt.Sprint("missing-", i))), ferry.ErrNotFound)
	}
	got := scrape(t, owner)
	if after := slices.Sorted(maps.Keys(got)); !slices.Equal(before, after) {
		t.Errorf("the series were %v\nand are %v", before, after)
	}
	if live := got["peers{shm}"] + got["peers{tcp}"]; live != peers || got["shares"] != peers {
		t.Errorf("got %v peers and %v shares, want %d", live, got["shares"], peers)
	}
}

func TestNoCounterGoesBackOrMissesATransferWhilePeersComeAndGo(t *testing.T) {
	onBothTransports(t, func(t *testing.T, p *conformance.Pair, path string) {
		const workers, copies, leastRounds, leastScrapes = 3, 50, 5, 20
		Check(t, p.Peer.Close())
		share := Must(p.Owner.Share(Must(p.Owner.Alloc(8)).All(), ferry.ShareOptions{Access: ferry.Read}))
		var rounds, scrapes atomic.Int64
		round := func() error {
			peer := Must(p.Initiator.Connect(p.Ctx, p.Owner.Ticket()))
			remote := Must(peer.Open(p.Ctx, share.Name()))
			var load errgroup.Group
			for range workers {
				load.Go(func() (err error) {
					local := p.Local(make([]byte, 16))
					for range copies {
						err = errors.Join(err, p.Copy(local.Range(0, 8), remote.All()), p.Copy(local.Range(8, 8), local.Range(0, 8)))
					}
					return errors.Join(err, local.Close())
				})
			}
			return errors.Join(load.Wait(), peer.Close())
		}
		done := Begin(func() (err error) {
			for ; err == nil && (rounds.Load() < leastRounds || scrapes.Load() < leastScrapes); rounds.Add(1) {
				err = round()
			}
			return err
		})
		latest := map[*ferry.Agent]series{p.Initiator: nil, p.Owner: nil}
		for ; len(done) == 0; scrapes.Add(1) {
			for agent, earlier := range latest {
				latest[agent] = scrape(t, agent)
				for name, was := range earlier {
					if counter := strings.Contains(name, "_total") || strings.Contains(name, "_seconds"); counter && latest[agent][name] < was {
						t.Errorf("%s went from %v to %v", name, was, latest[agent][name])
					}
				}
			}
		}
		Check(t, <-done)

		transfers := float64(rounds.Load() * workers * copies)
		wantSeries(t, p.Initiator, series{
			"requests_total{read,PATH}": transfers, "request_bytes_total{read,PATH}": 8 * transfers,
			"requests_total{copy,local}": transfers, "request_bytes_total{copy,local}": 8 * transfers,
		}.on(path))
		Check(t, p.Owner.Close())
		if served := scrape(t, p.Owner)["served_bytes_total{read,"+path+"}"]; served != 8*transfers {
			t.Errorf("%v bytes were served, want %v", served, 8*transfers)
		}
	})
}

func TestAgentsShareARegistryUnderALabel(t *testing.T) {
	p, registry := newPair(t, "tcp"), prometheus.NewPedanticRegistry()
	p.Local(nil)
	for _, agent := range []*ferry.Agent{p.Owner, p.Initiator} {
		Check(t, prometheus.WrapRegistererWith(prometheus.Labels{"agent": agent.Name()}, registry).Register(metrics.NewCollector(agent)))
	}
	got := parse(page(t, registry))
	if got["regions{initiator}"] != 1 || got["regions{owner}"] != 0 || got["peers{owner,tcp}"] != 1 {
		t.Errorf("got %v", got)
	}
}

func TestPromtoolFindsNothing(t *testing.T) {
	const variable = "FERRY_TEST_PROMTOOL"
	promtool := os.Getenv(variable)
	if promtool == "" {
		Lacks(t, "promtool", errors.New(variable+" is not set"))
	}
	p := newPair(t, "tcp")
	Check(t, p.Copy(p.Remote(make([]byte, 8)).All(), p.Local(make([]byte, 8)).All()))
	for _, agent := range []*ferry.Agent{p.Owner, p.Initiator} {
		lint := exec.CommandContext(p.Ctx, promtool, "check", "metrics")
		lint.Stdin = strings.NewReader(page(t, registryOf(agent)))
		if output, err := lint.CombinedOutput(); err != nil || len(output) > 0 {
			t.Errorf("promtool: %v\n%s", err, output)
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	docs := string(Must(os.ReadFile("../docs/reference/metrics.md")))
	for _, family := range Must(registryOf(conformance.NewAgent(t, "agent", ferry.Config{})).Gather()) {
		if !strings.Contains(docs, "| `"+family.GetName()+"` |") {
			t.Errorf("the table lacks %s", family.GetName())
		}
	}
}
