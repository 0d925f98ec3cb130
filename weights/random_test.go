package weights_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
	"github.com/ferry-xfer/ferry/weights"
)

// The trainer takes versions back at any moment, and servers cancel, invalidate and restart. Whatever a server is told that it holds, it holds.
func TestNoOrderOfEventsGivesAServerAWrongModel(t *testing.T) {
	network := new(softnic.Network)
	var soft ferry.Transport
	hook.Point(&soft, rails.New("soft", func(netip.Addr) ([]nic.Device, error) {
		return []nic.Device{network.NewDevice(softnic.Options{})}, nil
	}))
	for name, transports := range map[string][]ferry.Transport{"tcp": {ferry.TCP()}, "mapped": nil, "nic": {soft}} {
		t.Run(name, func(t *testing.T) { runAtRandom(t, func(cfg *ferry.Config) { cfg.Transports = transports }) })
	}
}

func runAtRandom(t *testing.T, path func(*ferry.Config)) {
	const steps = 20
	models := [][]byte{content(0)}
	for step := 1; step <= steps; step++ {
		next := flipped(models[step-1], rand.IntN(modelSize), rand.IntN(modelSize), rand.IntN(modelSize))
		if step%4 == 0 {
			next = content(byte(step))
		}
		models = append(models, next)
	}
	tr := newTrainer(t, 2, path)
	ctx := Context(t)
	var servers sync.WaitGroup
	defer servers.Wait()
	restless, calm := context.WithCancel(ctx)
	defer calm()
	for i := range 6 {
		agent, c := newAgent(t, fmt.Sprint(i), path), []cut{{1, 0, 2}, {1, 0, 2}, {1, 1, 2}}[i%3]
		cfg := weights.SubscriberConfig{Discovery: tr.Discovery, Mappable: true}
		if i >= 4 {
			cfg.Spare = agent.Alloc
		}
		servers.Go(func() {
			for done := false; !done; {
				var err error
				done, err = liveOnce(ctx, restless, agent, c, cfg, models)
				if err != nil {
					t.Errorf("server %d: %v", i, err)
					return
				}
			}
		})
	}
	for step, model := range models {
		tr.publish(int64(step), model)
		clock.Sleep(ctx, rand.N(25*time.Millisecond))
	}
}

// liveOnce follows the trainer until it has the last model, or decides to restart. It interrupts itself only while restless lasts.
func liveOnce(ctx, restless context.Context, agent *ferry.Agent, c cut, cfg weights.SubscriberConfig, models [][]byte) (done bool, err error) {
	region := Must(agent.Alloc(c.size()))
	defer func() { err = errors.Join(err, region.Close()) }()
	s, err := weights.NewSubscriber(agent, "policy", c.in(region), cfg)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	for written := false; restless.Err() != nil || rand.IntN(20) > 0; {
		limit := Patience
		if restless.Err() == nil {
			limit = rand.N(time.Millisecond << rand.IntN(8))
		}
		call, cancel := context.WithTimeout(ctx, limit)
		_, err := s.Update(call)
		cancel()
		step, ok := s.Step()
		torn := errors.Is(err, weights.ErrTorn)
		switch {
		case ctx.Err() != nil, err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ferry.ErrRevoked):
			return false, fmt.Errorf("the update has failed: %w", err)
		case ok && !bytes.Equal(region.Bytes(), c.of(models[step])):
			return false, fmt.Errorf("the bytes are not those of step %d", step)
		case torn && (ok || cfg.Spare != nil), !torn && !ok && (written || err == nil):
			return false, fmt.Errorf("it has a step (%v), and the error is %w", ok, err)
		case ok && int(step) == len(models)-1:
			return true, nil
		}
		written = ok
		if restless.Err() == nil && rand.IntN(10) == 0 {
			s.Invalidate()
			region.Bytes()[rand.N(c.size())]++
			written = false
		}
	}
	return false, nil
}
