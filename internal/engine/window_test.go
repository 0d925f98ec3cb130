package engine

import (
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// A modelLink has a bottleneck with an endless queue, and a sender that keeps its window full.
type modelLink struct {
	window
	rate      float64 // bytes a second
	roundTrip time.Duration

	now, busyUntil time.Duration
	departures     []departure
	due            []time.Duration
}

const modelReserve = 4 << 20

// run sends for a time, with at most limit bytes in flight, and returns the rate.
func (m *modelLink) run(duration time.Duration, limit int64) float64 {
	began, before := m.now, m.delivered
	for m.now < began+duration {
		for m.inFlight < limit && (m.inFlight < modelReserve || m.hasRoom()) {
			d := m.depart(&chunkRange{size: wire.MaxBody}, m.now)
			m.busyUntil = max(m.busyUntil, m.now) + time.Duration(float64(d.cost)/m.rate*1e9)
			m.departures, m.due = append(m.departures, d), append(m.due, m.busyUntil+m.roundTrip)
		}
		m.now = max(m.now, m.due[0])
		m.deliver(m.departures[0], m.now)
		m.departures, m.due = m.departures[1:], m.due[1:]
	}
	return float64(m.delivered-before) / (m.now - began).Seconds()
}

func (m *modelLink) wantFilledAndNoMore(t *testing.T, within time.Duration) {
	t.Helper()
	m.run(within, maxWindow)
	rate, product := m.run(20*m.roundTrip, maxWindow), m.rate*m.roundTrip.Seconds()
	if rate < 0.95*m.rate || float64(m.size) > 1.1*windowGain*(product+wire.MaxBody) {
		t.Fatalf("%g B/s for %v: got %g B/s with a window of %d", m.rate, m.roundTrip, rate, m.size)
	}
}

func TestAWindowFollowsRateAndRoundTrip(t *testing.T) {
	for _, rate := range []float64{1e7, 1e9, 5e9} {
		for _, roundTrip := range []time.Duration{100 * time.Microsecond, time.Millisecond, 50 * time.Millisecond} {
			m := modelLink{rate: rate, roundTrip: roundTrip}
			m.wantFilledAndNoMore(t, 12*roundTrip)
		}
	}
}

func TestAWindowFollowsALinkThatChanges(t *testing.T) {
	m := modelLink{rate: 2e9, roundTrip: 10 * time.Millisecond}
	m.wantFilledAndNoMore(t, time.Second)
	m.rate /= 10
	m.wantFilledAndNoMore(t, 2*time.Second)

	size := m.size
	m.run(time.Second, 1)
	if m.size < size*9/10 {
		t.Fatalf("a sender with little to send has shrunk the window from %d to %d", size, m.size)
	}
	m.roundTrip *= 10
	m.run(3*time.Second, 1)
	m.wantFilledAndNoMore(t, 2*time.Second)
}

func TestAWindowStaysSmallForAWhileAfterARefusal(t *testing.T) {
	m := modelLink{rate: 1e9, roundTrip: 50 * time.Millisecond}
	m.run(time.Second, maxWindow)
	size := m.size
	m.backOff(m.now)
	m.run(refusalPause/2, maxWindow)
	if m.size > size/2 {
		t.Fatalf("the window was %d, and is %d", size, m.size)
	}
}
