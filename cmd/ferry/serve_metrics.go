package main

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/metrics"
)

// A metricsServer has no authentication, so it bounds what any client can hold.
type metricsServer struct {
	listener net.Listener
	http     http.Server
}

func listenForMetrics(address string) (*metricsServer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &metricsServer{listener, http.Server{
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second,
		IdleTimeout: 90 * time.Second, MaxHeaderBytes: 16 << 10,
	}}, nil
}

// serve answers in the background until close, and returns the URL.
func (m *metricsServer) serve(agent *ferry.Agent, logger *slog.Logger) string {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(agent), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.http.ErrorLog = slog.NewLogLogger(logger.Handler(), slog.LevelWarn)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: m.http.ErrorLog, MaxRequestsInFlight: 16}))
	m.http.Handler = routes
	go func() {
		if err := m.http.Serve(m.listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("metrics are no longer served", "cause", err)
		}
	}()
	return "http://" + m.listener.Addr().String() + "/metrics"
}

func (m *metricsServer) close() {
	_ = m.http.Close()
	m.listener.Close() // in case it was never served
}
