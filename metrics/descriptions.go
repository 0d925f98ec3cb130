package metrics

import "github.com/prometheus/client_golang/prometheus"

var (
	requests = describe("ferry_requests_total",
		"Copies and notifications that this agent started and that have ended, successfully or not.", "path", "operation")
	requestBytes = describe("ferry_request_bytes_total",
		"Bytes that this agent's own requests moved, counted as each ends.", "path", "operation")
	requestErrors = describe("ferry_request_errors_total",
		"This agent's own requests that failed.", "path", "operation", "kind")
	requestDuration = describe("ferry_request_duration_seconds",
		"Time from start to end of this agent's own requests that succeeded.", "path", "operation")

	servedBytes = describe("ferry_served_bytes_total",
		"Bytes that peers read from this agent's shares or wrote to them.", "path", "operation")
	refusals = describe("ferry_refusals_total",
		"Peers' opens, and chunks of their reads and writes, that this agent answered with an error.", "path", "operation", "kind")
	refusedBytes = describe("ferry_refused_bytes_total",
		"Bytes of the chunks that this agent answered with an error.", "path", "operation")

	peers     = describe("ferry_peers", "Live peers.", "path")
	peersLost = describe("ferry_peers_lost_total",
		"Peers that left by closing, or failed without closing.", "path", "reason")
	fallbacks = describe("ferry_fallbacks_total",
		"Connections that took this path because a preferred one did not work.", "path")

	regions     = describe("ferry_regions", "Open regions of this agent's own memory and stores.")
	shares      = describe("ferry_shares", "Open shares.")
	revocations = describe("ferry_share_revocations_total", "Shares that were closed, by themselves or with their region or agent.")
	expiries    = describe("ferry_share_expiries_total", "Shares whose time to live ran out.")

	descriptions = []*prometheus.Desc{
		requests, requestBytes, requestErrors, requestDuration, servedBytes, refusals, refusedBytes,
		peers, peersLost, fallbacks, regions, shares, revocations, expiries,
	}
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}
