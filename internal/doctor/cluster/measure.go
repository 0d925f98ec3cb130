package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
)

const (
	// Copies grow until one takes a tenth of the test, so that a slow link is done as soon as a fast one.
	firstCopy, largestCopy = 256 << 10, 16 << 20
	leastCopies            = 3

	// Each write starts a page further into the noise, so no byte that an earlier one has left can pass for it.
	page, starts = 4 << 10, 256
	noiseSize    = largestCopy + starts*page

	smallRead, mostSmallReads = 8, 1000

	testTimeout = 30 * time.Second
)

var errWrongBytes = errors.New("the bytes that came back are not those that were written")

func newMemory() []byte {
	var seed [32]byte
	rand.Read(seed[:])
	memory := make([]byte, noiseSize+largestCopy)
	_, _ = mathrand.NewChaCha8(seed).Read(memory[:noiseSize]) // it cannot fail
	return memory
}

// A probe copies between a member's memory and its peer's share.
type probe struct {
	agent         *ferry.Agent
	local, remote *ferry.Region
	start         int64
	fallback      error // of the latest write and read
}

func measurePeer(ctx context.Context, agent *ferry.Agent, local *ferry.Region, o order) (Figures, error) {
	peer, err := agent.Connect(ctx, o.Ticket)
	if err != nil {
		return Figures{}, fmt.Errorf("cannot connect: %w", err)
	}
	defer peer.Close() //nolint:errcheck // the agent is closed next
	p := &probe{agent: agent, local: local, start: mathrand.Int64N(starts)}
	p.remote, err = peer.Open(ctx, shareName)
	if err != nil {
		return Figures{}, err
	}
	f := Figures{Encrypted: peer.Encrypted() && peer.Path() == "tcp"}
	f.Latency, err = p.latency(ctx, o.Duration/10)
	if err != nil {
		return f, err
	}
	f.Write, f.Read, err = p.bandwidth(ctx, o.Duration)
	if p.fallback != nil {
		f.Fallback = p.fallback.Error()
	}
	return f, err
}

// latency returns the median of small reads, in microseconds.
func (p *probe) latency(ctx context.Context, duration time.Duration) (float64, error) {
	var times []time.Duration
	for end := time.Now().Add(duration); len(times) < leastCopies || len(times) < mostSmallReads && time.Now().Before(end); {
		took, err := p.timeCopy(ctx, p.local.Range(noiseSize, smallRead), p.remote.Range(0, smallRead))
		if err != nil {
			return 0, err
		}
		times = append(times, took)
	}
	return float64(stats.Median(times)) / 1e3, nil
}

// bandwidth returns the median of each direction, in GB/s.
func (p *probe) bandwidth(ctx context.Context, duration time.Duration) (write, read float64, err error) {
	var writes, reads []time.Duration
	size := int64(firstCopy)
	for end := time.Now().Add(duration); len(writes) < leastCopies || time.Now().Before(end); {
		wrote, readBack, err := p.roundTrip(ctx, size)
		switch {
		case err != nil:
			return 0, 0, err
		case size < largestCopy && max(wrote, readBack) < duration/10:
			size, writes, reads = 4*size, nil, nil
		default:
			writes, reads = append(writes, wrote), append(reads, readBack)
		}
	}
	return float64(size) / float64(stats.Median(writes)), float64(size) / float64(stats.Median(reads)), nil
}

// roundTrip writes noise and reads it back. It compares them with the clock stopped.
func (p *probe) roundTrip(ctx context.Context, size int64) (wrote, readBack time.Duration, err error) {
	p.start, p.fallback = p.start+1, nil
	from, theirs := p.start%starts*page, p.remote.Range(0, size)
	wrote, err = p.timeCopy(ctx, theirs, p.local.Range(from, size))
	if err != nil {
		return 0, 0, fmt.Errorf("connected, but cannot write: %w", err)
	}
	readBack, err = p.timeCopy(ctx, p.local.Range(noiseSize, size), theirs)
	if err != nil {
		return 0, 0, fmt.Errorf("connected, but cannot read: %w", err)
	}
	if memory := p.local.Bytes(); !bytes.Equal(memory[from:][:size], memory[noiseSize:][:size]) {
		return 0, 0, errWrongBytes
	}
	return wrote, readBack, nil
}

func (p *probe) timeCopy(ctx context.Context, dst, src ferry.List) (time.Duration, error) {
	request, err := p.agent.Prepare(dst, src)
	if err != nil {
		return 0, err
	}
	defer request.Close()
	begun := time.Now()
	err = request.Start(ctx, ferry.CopyOptions{})
	if err == nil {
		err = request.Wait()
	}
	took := max(time.Since(begun), time.Nanosecond)
	p.fallback = cmp.Or(p.fallback, request.Fallback())
	return took, err
}
