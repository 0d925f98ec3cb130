package copybench

import (
	"context"
	"runtime"
	"time"
)

const (
	// A request of up to a cache line is all latency, so it is compared with a
	// round trip.
	maxLatencyBytes = 64

	lineTrips   = 200_000
	socketTrips = 3_000
)

func (p *Processes) baselineFor(sh shape) baseline {
	shared := p.peers[0].Path() == "shm"
	// Two spinning processes need a core each, and without one Ferry does not spin either.
	canSpin := runtime.GOMAXPROCS(0) > 1 && runtime.NumCPU() > 1
	switch small := sh.bytes() <= maxLatencyBytes; {
	case small && shared && canSpin:
		return p.roundTrip("line round trip", echoLine, lineTrips, func(count int) error { return p.line.bounce(count, true) })
	case small:
		return p.roundTrip("socket round trip", echoSocket, socketTrips, func(count int) error { return bounceSocket(p.socket, count, true) })
	case shared:
		return baseline{name: "plain copy", run: p.plainCopy}
	default:
		return baseline{name: "plain socket", run: p.plainSocket}
	}
}

// commandTarget returns once the target is ready. A run with a baseline has
// only one.
func (p *Processes) commandTarget(cmd command) error {
	if err := p.team.Send(1, cmd); err != nil {
		return err
	}
	return p.team.Receive(1, new(reply))
}

func (p *Processes) roundTrip(name string, echo commandKind, trips int, bounce func(count int) error) baseline {
	return baseline{name, true, func(context.Context, baselineRound) (float64, error) {
		untimed := trips / 10
		if err := p.commandTarget(command{Kind: echo, Count: untimed + trips}); err != nil {
			return 0, err
		}
		if err := bounce(untimed); err != nil {
			return 0, err
		}
		return timeEach(trips, func() error { return bounce(trips) })
	}}
}

// plainCopy is one goroutine calling copy, between two pools of this process.
func (p *Processes) plainCopy(_ context.Context, t baselineRound) (_ float64, err error) {
	if p.secondPool.Region == nil {
		p.secondPool, err = newPool(p.agent, p.config, 0, p.config.initiatorOf(0))
		if err != nil {
			return 0, err
		}
	}
	to, from, size := p.secondPool.Bytes(), p.pools[0].Bytes(), t.Shape.Block
	var toBlocks, fromBlocks [][]int
	for request := range t.Distinct {
		toBlocks, fromBlocks = append(toBlocks, t.blocks(destination, request)), append(fromBlocks, t.blocks(source, request))
	}
	runtime.GC()
	return timeEach(t.count, func() error {
		for i := range t.count {
			sources := fromBlocks[i%t.Distinct]
			for j, block := range toBlocks[i%t.Distinct] {
				copy(to[block*size:][:size], from[sources[j]*size:])
			}
		}
		return nil
	})
}

// plainSocket moves the blocks between the same pools as Ferry does, in the same direction.
func (p *Processes) plainSocket(_ context.Context, t baselineRound) (float64, error) {
	mine, theirs := command{Kind: receiveBlocks, Plan: t.plan, Count: t.count}, command{Kind: sendBlocks, Plan: t.plan, Count: t.count}
	if p.config.writes() {
		mine, theirs = theirs, mine
	}
	stream := newBlockStream(p.socket, p.pools[0].Bytes(), mine)
	runtime.GC()
	if err := p.commandTarget(theirs); err != nil {
		return 0, err
	}
	return timeEach(t.count, stream.lead)
}

func timeEach(count int, work func() error) (nanoseconds float64, err error) {
	start := time.Now()
	err = work()
	return float64(time.Since(start)) / float64(count), err
}
