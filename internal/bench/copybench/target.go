package copybench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/metrics"
)

const wakeUpShare = "lead-in"

// poolShare names one. A pool that may be mapped is shared both ways, and each initiator chooses.
func poolShare(flow int, mappable bool) string {
	if mappable {
		return fmt.Sprint("mappable pool ", flow)
	}
	return fmt.Sprint("pool ", flow)
}

// A target is the role that shares its pools.
type target struct {
	*node
	backend  Backend
	counters *prometheus.Registry

	// These are from when it last got ready.
	since time.Time
	cpu   time.Duration
}

func (t *target) handle(_ context.Context, cmd command) (a reply, err error) {
	switch cmd.Kind {
	case getTicket:
		a.Ticket, err = t.agent.Ticket(), t.share()
		if t.config.Notify {
			go t.readNotifications()
		}
	case getReady:
		t.since, t.cpu = time.Now(), cpuTime()
	case getTotals:
		a = reply{CPU: cpuTime() - t.cpu, Span: time.Since(t.since), Fallback: t.fallback()}
		a.Moved, err = t.served()
	case countBytes:
		a.Moved, err = t.served()
	default:
		a.then = t.backend.joinBaseline(cmd, t.pools[0].Bytes())
	}
	return a, err
}

// readNotifications ends when the agent closes.
func (t *target) readNotifications() {
	for err := error(nil); err == nil; {
		_, err = t.agent.NextNotification(context.Background())
	}
}

func (t *target) share() error {
	word, err := t.agent.Register(make([]byte, 8))
	if err != nil {
		return err
	}
	if _, err := t.agent.Share(word.All(), ferry.ShareOptions{Name: wakeUpShare, Access: ferry.Write}); err != nil {
		return err
	}
	for _, p := range t.pools {
		for _, mappable := range slices.Compact([]bool{false, t.config.optsInToMapping()}) {
			options := ferry.ShareOptions{Name: poolShare(p.flow, mappable), Access: ferry.Read | ferry.Write, Mappable: mappable}
			if _, err := t.agent.Share(p.All(), options); err != nil {
				return err
			}
		}
	}
	t.counters = prometheus.NewRegistry()
	return t.counters.Register(metrics.NewCollector(t.agent))
}

// served returns the bytes that the agent has taken from peers or given to them, by its own count.
func (t *target) served() (bytes int64, err error) {
	families, err := t.counters.Gather()
	for _, family := range families {
		if family.GetName() == "ferry_served_bytes_total" {
			for _, series := range family.GetMetric() {
				bytes += int64(series.GetCounter().GetValue())
			}
		}
	}
	return bytes, err
}
