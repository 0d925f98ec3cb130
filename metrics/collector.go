// Package metrics reports an agent's counters to Prometheus: what it copies and serves and by which path,
// how long that takes, what fails, and its peers, regions and shares. The repository's docs/reference/metrics.md lists
// every metric.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/engine/counters"
)

// NewCollector returns a collector of the agent's counters, for the caller to register. They count from
// [ferry.NewAgent], whenever the collector is made, and an agent may have several collectors. Once the
// agent has closed, they report its final counts.
//
// No label names the agent. To put several in one registry, give each a label of your own with
// [prometheus.WrapRegistererWith].
func NewCollector(agent *ferry.Agent) prometheus.Collector {
	return collector{hook.Follow[*engine.Agent](agent)}
}

type collector struct{ agent *engine.Agent }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range descriptions {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	totals, to := c.agent.Totals(), sink(out)
	for key, started := range totals.Started {
		to.started(started, key.Path, string(key.Operation))
	}
	for key, served := range totals.Served {
		path, op := key.Path, string(key.Operation)
		to.errors(refusals, &served.Refused, path, op)
		if key.Operation != counters.Open {
			to.counter(servedBytes, served.Bytes, path, op)
			to.counter(refusedBytes, served.RefusedBytes, path, op)
		}
	}
	for path, p := range totals.Peers {
		to.gauge(peers, p.Live, path)
		to.counter(peersLost, p.Left, path, "left")
		to.counter(peersLost, p.Failed, path, "failed")
		to.counter(fallbacks, p.Fallbacks, path)
	}
	to.gauge(regions, totals.Regions)
	to.gauge(shares, totals.Shares)
	to.counter(revocations, totals.Revocations)
	to.counter(expiries, totals.Expiries)
}

type sink chan<- prometheus.Metric

func (s sink) started(started *counters.Started, path, op string) {
	transfers := &started.Succeeded
	s.counter(requests, transfers.Count()+started.Failed.Total(), path, op)
	s.counter(requestBytes, transfers.Bytes+started.FailedBytes, path, op)
	s.errors(requestErrors, &started.Failed, path, op)

	buckets := make(map[float64]uint64, counters.Bounds)
	var upTo uint64
	for i, n := range transfers.Buckets[:counters.Bounds] {
		upTo += n
		// One division, so that the label is the short decimal. Duration.Seconds rounds twice.
		buckets[float64(counters.Bound(i))/1e9] = upTo
	}
	s <- prometheus.MustNewConstHistogram(requestDuration, transfers.Count(), transfers.Seconds(), buckets, path, op)
}

func (s sink) errors(desc *prometheus.Desc, counts *counters.Errors, path, op string) {
	for i, n := range counts {
		s.counter(desc, n, path, op, counters.Kinds[i].Name)
	}
}

func (s sink) counter(desc *prometheus.Desc, n uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), labels...)
}

func (s sink) gauge(desc *prometheus.Desc, n int, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(n), labels...)
}
