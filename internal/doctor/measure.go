package doctor

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	smallRead = 8
	// The large reads grow until one takes longRead, so that a slow link is done as soon as a fast one.
	firstLargeRead = 64 << 10
	lastLargeRead  = wire.ProbeSize / 4
	longRead       = 100 * time.Millisecond

	measuringTime = 300 * time.Millisecond
	maxReads      = 5000
)

// A probe reads the zeros that every agent shares.
type probe struct {
	agent         *ferry.Agent
	local, remote *ferry.Region
}

func (p *Peer) measure(ctx context.Context, agent *ferry.Agent, peer *ferry.Peer) (err error) {
	reader := probe{agent: agent}
	reader.remote, err = peer.Open(ctx, wire.ProbeName)
	if err != nil {
		return err
	}
	reader.local, err = agent.Alloc(lastLargeRead)
	if err != nil {
		return err
	}
	latency, err := reader.median(ctx, smallRead, maxReads)
	if err != nil {
		return err
	}
	size := int64(firstLargeRead)
	for ; size < lastLargeRead; size *= 4 {
		if took, err := reader.median(ctx, size, 1); err != nil {
			return err
		} else if took > latency+longRead {
			break
		}
	}
	took, err := reader.median(ctx, size, maxReads)
	if err != nil {
		return err
	}
	p.Latency, p.Speed, p.ReadSize = latency.Seconds()*1e6, float64(size)/took.Seconds()/1e9, size
	return nil
}

// median times up to count reads of one size, and at least one. It checks each outside the timing.
func (p probe) median(ctx context.Context, size int64, count int) (time.Duration, error) {
	request, err := p.agent.Prepare(p.local.Range(0, size), p.remote.Range(0, size))
	if err != nil {
		return 0, err
	}
	defer request.Close()
	var times []time.Duration
	received := p.local.Bytes()[:size]
	for end := time.Now().Add(measuringTime); len(times) == 0 || (len(times) < count && time.Now().Before(end)); {
		poison(received)
		start := time.Now()
		if err := request.Start(ctx, ferry.CopyOptions{}); err != nil {
			return 0, err
		}
		if err := request.Wait(); err != nil {
			return 0, err
		}
		times = append(times, max(time.Since(start), time.Nanosecond))
		if bytes.Count(received, []byte{0}) != len(received) {
			return 0, errors.New("it should have sent zeros, and something else arrived")
		}
	}
	return stats.Median(times), nil
}

// poison leaves no byte zero.
func poison(memory []byte) {
	for done := copy(memory, "\xff"); done < len(memory); done *= 2 {
		copy(memory[done:], memory[:done])
	}
}
