package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkCrowd has many agents dial one process at the same moment. Each must get in, or be told that the process has
// no descriptors for it. The first two cases need a hard limit of 20,000 descriptors.
func BenchmarkCrowd(b *testing.B) {
	for _, c := range []struct {
		name, path     string
		dialers, least int
		env            []string
	}{
		{"4000 on tcp", "tcp", 4000, 4000, []string{"GOMAXPROCS=2"}},
		{"4000 on shm", "shm", 4000, 4000, []string{"GOMAXPROCS=2"}},
		{"400 on 1024 descriptors", "tcp", 400, 180, []string{"GOMAXPROCS=8", serverDescriptorsVariable + "=1024"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			if testing.Short() {
				c.dialers, c.least = 4, 4
			}
			var sum admissionResult
			for b.Loop() {
				owner := startServer(b, c.path, c.env...)
				got := dialAtOnce(b, owner, serverConfig(c.path), c.dialers)
				if got.admitted < c.least {
					b.Errorf("%d got in, want at least %d", got.admitted, c.least)
				}
				sum.admitted, sum.cpu = sum.admitted+got.admitted, sum.cpu+got.cpu
				sum.lastAdmitted, sum.lastRefused = max(sum.lastAdmitted, got.lastAdmitted), max(sum.lastRefused, got.lastRefused)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(sum.admitted)/float64(b.N), "admitted")
			b.ReportMetric(sum.cpu.Seconds()/float64(b.N), "cpu-s")
			b.ReportMetric(sum.lastAdmitted.Seconds(), "s-to-last-admitted")
			b.ReportMetric(sum.lastRefused.Seconds(), "s-to-last-refused")
		})
	}
}

type admissionResult struct {
	admitted                  int
	lastAdmitted, lastRefused time.Duration
	cpu                       time.Duration // of both processes
}

// dialAtOnce stops the owner afterwards.
func dialAtOnce(b *testing.B, owner *server, config ferry.Config, dialers int) (got admissionResult) {
	defer owner.stop()
	var (
		dials     sync.WaitGroup
		mu        sync.Mutex
		began     time.Time
		start     = make(chan struct{})
		failures  = make(map[string]int)
		addresses = regexp.MustCompile(`[0-9.]+:[0-9]+`)
	)
	config.Listen = "none"
	for i := range dialers {
		client := Must(ferry.NewAgent(fmt.Sprint("client", i), config))
		defer client.Close()
		dials.Go(func() {
			<-start
			_, err := client.Connect(b.Context(), owner.ticket)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				got.admitted, got.lastAdmitted = got.admitted+1, time.Since(began)
			case errors.Is(err, ferry.ErrLimit):
				got.lastRefused = time.Since(began)
			default:
				failures[addresses.ReplaceAllString(err.Error(), "ADDRESS")]++
			}
		})
	}
	before := cpuTime(b)
	began = time.Now()
	close(start)
	dials.Wait()
	got.cpu = cpuTime(b) - before + time.Duration(owner.ask("look").microseconds)*time.Microsecond
	for failure, count := range failures {
		b.Errorf("%d times: %s", count, failure)
	}
	return got
}
