package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func (ch *checker) peer(ctx context.Context) Result {
	if ch.Peer.Scheme == "" {
		return skipped("none was given")
	}
	config, name := ch.Settings.Client(ch.Log), agentName
	if ch.Peer.IsNamed() {
		if ch.directory == nil {
			return failed(fmt.Errorf("%q has no port, so it is a name, and there is no etcd to look it up in", ch.Peer.Host()),
				"Set "+settings.EtcdEndpoints+" to an etcd that works, or give the peer's ticket or HOST:PORT.")
		}
		config.Directory, name = ch.directory, location.UniqueName(name)
	}
	agent, err := ferry.NewAgent(name, config)
	if err != nil {
		return failed(settings.Blame(err, ""), "Put right the checks above first.")
	}
	defer agent.Close()
	peer, err := ch.Peer.Connect(ctx, agent, config)
	if err != nil {
		return failed(err, connectRemedy(err))
	}
	return ch.describePath(ctx, agent, peer)
}

func connectRemedy(err error) string {
	switch {
	case errors.Is(err, ferry.ErrDenied):
		return "Use the ticket of the peer's current instance, or give both sides the same " + settings.Secret + ", down to its white space."
	case errors.Is(err, ferry.ErrNotFound):
		return "Start the peer under that name, with the same " + settings.EtcdEndpoints + " and " + settings.EtcdPrefix + "."
	}
	return "The peer must be running, allow the transport (see " + settings.Transport + "), and listen where this host can reach it: see its " +
		settings.Listen + " and " + settings.Advertise + ", and any firewall between."
}

func (ch *checker) describePath(ctx context.Context, agent *ferry.Agent, peer *ferry.Peer) Result {
	found := &Peer{Name: ch.Clean(peer.Name()), Path: peer.Path(), Encrypted: peer.Encrypted()}
	ch.report.Peer = found
	path := fmt.Sprintf("%.80q over %s", peer.Name(), found.Path)
	if found.Encrypted {
		path += ", encrypted"
	} else if found.Path != settings.Shm {
		path += ", not encrypted"
	}
	if err := found.measure(ctx, agent, peer); err != nil {
		return failed(fmt.Errorf("reached %s, but cannot read from it: %w", path, err), "Look at the peer's log, and at the network between.")
	}
	result := works("%s: latency %.1f us, bandwidth %.3g GB/s (reads of %d B and %s of cache-hot bytes, one at a time)",
		path, found.Latency, found.Speed, smallRead, humanize.IBytes(uint64(found.ReadSize)))
	if cause := peer.Fallback(); cause != nil {
		found.Fallback = ch.oneLine(cause.Error())
		result.Detail += "; a faster transport was not used: " + cause.Error()
		result.Remedy = ch.fallbackRemedy(found.Path)
	}
	return result
}

// fallbackRemedy is for the transports that were preferred to the path.
func (ch *checker) fallbackRemedy(path string) string {
	preferred := ch.Settings.TransportNames()
	preferred = preferred[:max(0, slices.Index(preferred, path))]
	if slices.Contains(preferred, settings.RDMA) || slices.Contains(preferred, settings.Fabric) || slices.Contains(preferred, settings.UCX) {
		return "The peer must ask for that transport too, with " + settings.Transport + " or --transport, and its check must pass " +
			"on both hosts. The nth NIC of each must reach the other's nth."
	}
	return "None, if the peer is on another host. On this one, shm must work on both sides, and containers need one " +
		"network namespace or a shared " + settings.SocketDir + "."
}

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
