package cluster

import (
	"fmt"
	"math"
	"slices"

	"github.com/ferry-xfer/ferry/internal/settings"
)

const (
	// slowShare of a good pair's bandwidth is slow. It catches a link or a PCIe slot at half its rate.
	slowShare = 2.0 / 3
	// linkShare of the link's own rate is slow for RDMA. TCP may well be bound by the processor.
	linkShare = 0.5
	// A latency is high at that many times a good pair's, and that many microseconds more. A few more switches add less.
	latencyFactor, latencyMargin = 4, 50
)

// judge gives each rail its figures, and each test its problem.
func judge(rails []*Rail) {
	for _, r := range rails {
		worked := filter(r.Tests, func(t *Test) bool { return t.Error == "" })
		r.allCopied = len(worked) > 0 && !slices.ContainsFunc(worked, func(t *Test) bool { return t.Fallback == "" })
		var speeds, latencies []float64
		for _, t := range r.Tests {
			if r.outright(t) == "" {
				speeds, latencies = append(speeds, t.speed()), append(latencies, -t.Latency)
			}
		}
		r.Speed, r.Latency = upperQuartile(speeds), math.Abs(upperQuartile(latencies))
	}
	for _, r := range rails {
		r.expected, r.shortfall = r.compare(rails)
		for _, t := range r.Tests {
			t.Problem = r.problemOf(t)
			if t.Problem == "" && r.shortfall != "" {
				t.Problem = Slow
			}
		}
	}
}

// outright is the problem of a test that needs no comparison.
func (r *Rail) outright(t *Test) Problem {
	switch {
	case t.Error != "":
		return Broken
	case t.Detour != "":
		return Detour
	case t.Fallback != "" && !r.allCopied:
		return Copied
	}
	return ""
}

// problemOf compares a test with the others of its rail.
func (r *Rail) problemOf(t *Test) Problem {
	switch {
	case r.outright(t) != "":
		return r.outright(t)
	case t.speed() < slowShare*r.Speed:
		return Slow
	case t.Latency > max(latencyFactor*r.Latency, r.Latency+latencyMargin):
		return Latency
	}
	return ""
}

// compare says what the rail as a whole falls short of, if anything. Interfaces are not alike if their links' rates differ.
func (r *Rail) compare(rails []*Rail) (expected float64, shortfall string) {
	var speeds []float64
	isTCP, link := r.transport == settings.TCP, r.link()
	for _, other := range rails {
		if other.transport == r.transport && other.Speed > 0 && (!isTCP || other.link() == link) {
			speeds = append(speeds, other.Speed)
		}
	}
	switch alike := upperQuartile(speeds); {
	case r.Speed == 0:
	case r.Speed < slowShare*alike:
		return alike, fmt.Sprintf("other rails reach %s GB/s", figure(alike))
	case !isTCP && !r.allCopied && r.Speed < linkShare*link/8:
		return link / 8, fmt.Sprintf("a link of %g Gb/s carries %s GB/s", link, figure(link/8))
	}
	return r.Speed, ""
}

// link returns the rate of the rail's faster links, in Gb/s.
func (r *Rail) link() float64 {
	var rates []float64
	for _, n := range r.nics {
		rates = append(rates, n.LinkGbit)
	}
	return upperQuartile(rates)
}

// upperQuartile rounds up, so that it is a good pair's even if one of three hosts is slow. It is zero for no values.
func upperQuartile(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)*3/4]
}
