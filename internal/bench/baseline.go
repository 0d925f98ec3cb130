package bench

import (
	"runtime"
	"time"
)

const (
	// A request of up to a cache line is all latency, so it is set beside a round trip.
	maxLatencyBytes = 64

	lineTrips   = 200_000
	socketTrips = 3_000
)

// A baseline is the plainest way to do a row's work.
type baseline struct {
	name        string
	isRoundTrip bool
	// run returns the nanoseconds that one request, or one round trip, takes.
	run func(p plan, count int) (float64, error)
}

func (s *session) baselineFor(sh shape) baseline {
	shared := s.peer.Path() == "shm"
	// Two spinning processes need a core each, and without one Ferry does not spin either.
	canSpin := runtime.GOMAXPROCS(0) > 1 && runtime.NumCPU() > 1
	switch small := sh.bytes() <= maxLatencyBytes; {
	case small && shared && canSpin:
		return s.roundTrip("line round trip", echoLine, lineTrips, func(count int) error { return s.line.bounce(count, true) })
	case small:
		return s.roundTrip("socket round trip", echoSocket, socketTrips, func(count int) error { return bounceSocket(s.socket, count, true) })
	case shared:
		return baseline{name: "plain copy", run: s.plainCopy}
	default:
		return baseline{name: "plain socket", run: s.plainSocket}
	}
}

func (s *session) roundTrip(name string, echo verb, trips int, bounce func(count int) error) baseline {
	return baseline{name, true, func(plan, int) (float64, error) {
		leadIn := trips / 10
		if err := s.target.order(order{Verb: echo, Count: leadIn + trips}); err != nil {
			return 0, err
		}
		if err := bounce(leadIn); err != nil {
			return 0, err
		}
		return timeEach(trips, func() error { return bounce(trips) })
	}}
}

// plainCopy is one goroutine calling copy, between two pools of this process.
func (s *session) plainCopy(p plan, count int) (_ float64, err error) {
	if s.secondPool == nil {
		if s.secondPool, err = s.newPool(s.config); err != nil {
			return 0, err
		}
	}
	to, from, size := s.secondPool.Bytes(), s.pool.Bytes(), p.Shape.Block
	var toBlocks, fromBlocks [][]int
	for request := range p.Distinct {
		toBlocks, fromBlocks = append(toBlocks, p.blocks(destination, request)), append(fromBlocks, p.blocks(source, request))
	}
	runtime.GC()
	return timeEach(count, func() error {
		for i := range count {
			sources := fromBlocks[i%p.Distinct]
			for j, block := range toBlocks[i%p.Distinct] {
				copy(to[block*size:][:size], from[sources[j]*size:])
			}
		}
		return nil
	})
}

// plainSocket moves the blocks between the same pools as Ferry does, in the same direction.
func (s *session) plainSocket(p plan, count int) (float64, error) {
	mine, theirs := order{Verb: receiveBlocks, Plan: p, Count: count}, order{Verb: sendBlocks, Plan: p, Count: count}
	if s.config.initiatorHolds(source) {
		mine, theirs = theirs, mine
	}
	stream := newBlockStream(s.socket, s.pool.Bytes(), mine)
	runtime.GC()
	if err := s.target.order(theirs); err != nil {
		return 0, err
	}
	return timeEach(count, stream.lead)
}

func timeEach(count int, work func() error) (nanoseconds float64, err error) {
	start := time.Now()
	err = work()
	return float64(time.Since(start)) / float64(count), err
}
