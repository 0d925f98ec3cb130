package metrics_test

import (
	"errors"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/metrics"
)

// BenchmarkCostOfScraping alternates between 8-byte writes with a scrape of
// both agents every 100 ms, and the same with none. The scrapes run in this
// process, so on a machine with no core to spare their whole work counts.
func BenchmarkCostOfScraping(b *testing.B) {
	period := 100 * time.Millisecond
	if testing.Short() {
		period = time.Millisecond
	}
	for _, path := range []string{"shm", "tcp"} {
		b.Run(path, func(b *testing.B) {
			p := newPair(b, path)
			write := Must(p.Initiator.Prepare(p.Remote(make([]byte, 8)).All(), p.Local(make([]byte, 8)).All()))
			initiator, owner := prometheus.NewRegistry(), prometheus.NewRegistry()
			initiator.MustRegister(metrics.NewCollector(p.Initiator))
			owner.MustRegister(metrics.NewCollector(p.Owner))
			scrapeBoth := func() error { return errors.Join(ErrOf(initiator.Gather()), ErrOf(owner.Gather())) }

			var quiet, scraped totals
			round := func(t *totals, beside func() error) {
				began, done := time.Now(), Begin(beside)
				for ; time.Since(began) < period || len(done) == 0; t.writes += 100 {
					for range 100 {
						if err := errors.Join(write.Start(b.Context(), noOptions), write.Wait()); err != nil {
							b.Fatal(err)
						}
					}
				}
				t.took += time.Since(began)
				Check(b, <-done)
			}
			for b.Loop() {
				round(&quiet, func() error { return nil })
				round(&scraped, scrapeBoth)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quiet.each(), "ns/write")
			b.ReportMetric(scraped.each()/quiet.each(), "scraped/quiet")
		})
	}
}

type totals struct {
	writes int
	took   time.Duration
}

func (t totals) each() float64 { return float64(t.took) / float64(t.writes) }
