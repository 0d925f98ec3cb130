package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/metrics"
)

func ExampleNewCollector() {
	agent, err := ferry.NewAgent("decode-0", ferry.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer agent.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(agent))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // to serve at /metrics

	pool, err := agent.Alloc(8192)
	if err == nil {
		err = agent.Copy(context.Background(), pool.Range(0, 4096), pool.Range(4096, 4096), ferry.CopyOptions{})
	}
	if err != nil {
		log.Print(err)
		return
	}

	page := httptest.NewRecorder()
	handler.ServeHTTP(page, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "ferry_request_bytes_total") && !strings.HasSuffix(line, " 0\n") {
			fmt.Print(line)
		}
	}
	// Output: ferry_request_bytes_total{operation="copy",path="local"} 4096
}
