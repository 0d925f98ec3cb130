package metrics_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/metrics"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var noOptions ferry.CopyOptions

func tcpOnly() ferry.Config { return ferry.Config{Transports: []ferry.Transport{ferry.TCP()}} }

// newPair returns two agents that are connected by the given path.
func newPair(t testing.TB, path string) *conformance.Pair {
	harness := conformance.Harness{Config: func() ferry.Config { return ferry.Config{} }}
	if path == "tcp" {
		harness.Config = tcpOnly
	}
	harness.Self = path == "local"
	p := harness.NewPair(t)
	if p.Peer.Path() != path {
		Lacks(t, path, p.Peer.Fallback())
	}
	return p
}

func onBothTransports(t *testing.T, test func(t *testing.T, p *conformance.Pair, path string)) {
	for _, path := range []string{"shm", "tcp"} {
		t.Run(path, func(t *testing.T) { test(t, newPair(t, path), path) })
	}
}

// registryOf returns a registry that checks what is collected against what was described.
func registryOf(agent *ferry.Agent) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewCollector(agent))
	return registry
}

// page returns the text that Prometheus would be sent.
func page(t testing.TB, registry *prometheus.Registry) string {
	t.Helper()
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	if response.Code != http.StatusOK {
		t.Fatalf("the scrape failed: %s", response.Body)
	}
	return response.Body.String()
}

// series maps names such as "requests_total{read,tcp}" to values. Labels are in the order of their names.
type series map[string]float64

func parse(page string) series {
	all := make(series)
	for line := range strings.Lines(page) {
		if line, ok := strings.CutPrefix(strings.TrimSpace(line), "ferry_"); ok {
			name, value, _ := strings.Cut(line, " ")
			if base, labels, ok := strings.Cut(name, "{"); ok {
				var values []string
				for label := range strings.SplitSeq(labels, ",") {
					values = append(values, strings.Split(label, `"`)[1])
				}
				name = base + "{" + strings.Join(values, ",") + "}"
			}
			all[name] = Must(strconv.ParseFloat(value, 64))
		}
	}
	return all
}

func scrape(t testing.TB, agent *ferry.Agent) series {
	t.Helper()
	return parse(page(t, registryOf(agent)))
}

// wantSeries checks every series but the histograms': those that are not given must be zero. It waits for
// them, since an owner counts after it has replied.
func wantSeries(t *testing.T, agent *ferry.Agent, want series) {
	t.Helper()
	var got series
	defer func() {
		if !maps.Equal(got, want) {
			t.Logf("agent %q\n got %v\nwant %v", agent.Name(), got, want)
		}
	}()
	Eventually(t, "the counts", func() bool {
		got = scrape(t, agent)
		maps.DeleteFunc(got, func(name string, value float64) bool {
			return value == 0 || strings.HasPrefix(name, "request_duration_seconds")
		})
		return maps.Equal(got, want)
	})
}

// on fills in the path for each PATH.
func (s series) on(path string) series {
	filled := make(series)
	for name, value := range s {
		filled[strings.ReplaceAll(name, "PATH", path)] = value
	}
	return filled
}
