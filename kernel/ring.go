// Package kernel lets a GPU's kernels start transfers and wait for them, on any transport.
//
//	ring, err := kernel.NewRing(agent, kernel.Options{Device: 0})
//	defer ring.Close()
//	src, err := ring.AddRegion(local)
//	dst, err := ring.AddRegion(remote)
//	ready, err := ring.OpenSignal(ctx, peer, "ready")
//	// Launch a kernel with ring.Pointer(), dst, src and ready.
//
// The kernel calls the functions of cmd/libferry/ferry_kernel.h, which write commands to the ring. A proxy on the CPU
// checks each, makes the copy and writes a status. The GPU does not drive a NIC, and DOCA is not used.
//
// This package has run only with CPU threads in the place of a kernel, and never on a GPU.
package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// NoDevice is the [Options.Device] of a ring that CPU threads write to. It needs no driver.
const NoDevice = -1

const (
	defaultSlots = 1024
	maxSlots     = 1 << 16
	defaultSpin  = 2 * time.Millisecond
)

var errStopped = errs.New(errs.ErrClosed, "the ring has been stopped")

// Options holds the settings of a ring.
type Options struct {
	// Device is the ordinal of the GPU whose kernels use the ring, or [NoDevice].
	Device int
	// Slots is how many commands may be under way. It is rounded up to a power of two. The default is 1,024, and the most is 65,536.
	Slots int
	// Spin is how long the proxy polls after its latest work. The default is 2 ms. A kernel cannot wake it, so from then
	// on it sleeps between polls, for 1 ms at first and at most 8 ms.
	Spin time.Duration
}

// A Ring takes commands from the kernels of one GPU. Its methods may be called from any goroutine, even while kernels use it.
//
// A waiting kernel can hold up other kernels, and the driver's allocations. So while a GPU has a ring, Ferry's copies on it use
// only copy engines, which is slow for many small pieces. They lock no more host memory, and make no new mappings.
type Ring struct {
	agent     *ferry.Agent
	placement placement
	memory    kernelring.Memory
	failure   atomic.Pointer[error]

	ctx       context.Context // ends when it begins to stop
	cancel    context.CancelFunc
	tasks     sync.WaitGroup // the proxy, and the watchers of signals
	stopOnce  sync.Once
	closeOnce sync.Once

	mu         sync.Mutex
	objects    map[Handle]any // each is a *region.Region, a *prepared or a *remoteSignal
	lastHandle Handle
	signals    int             // how many of its own it has made
	regions    []*ferry.Region // of those
}

// NewRing makes a ring, and starts its proxy. Close it, even if the agent has been closed.
func NewRing(agent *ferry.Agent, opts Options) (*Ring, error) {
	r, err := newRing(agent, opts)
	return r, failed(err, "new ring")
}

func newRing(agent *ferry.Agent, opts Options) (*Ring, error) {
	switch {
	case opts.Slots < 0 || opts.Spin < 0:
		return nil, errs.New(errs.ErrRange, "neither its slots nor its time of spinning may be negative")
	case opts.Slots > maxSlots:
		return nil, errs.New(errs.ErrLimit, "%d slots are more than %d", opts.Slots, maxSlots)
	}
	slots := 1 << bits.Len(uint(cmp.Or(opts.Slots, defaultSlots)-1))
	place := placeOnGPU
	if opts.Device == NoDevice {
		place = placeOnHost
	}
	r := &Ring{agent: agent, objects: make(map[Handle]any)}
	var err error
	r.memory, r.placement, err = place(opts.Device, slots)
	if err != nil {
		return nil, err
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	p := &proxy{ring: r, next: 1, active: make(map[*engine.Request]bool)}
	r.tasks.Go(func() { p.run(cmp.Or(opts.Spin, defaultSpin)) })
	return r, nil
}

// Pointer returns the ferry_kernel_ring pointer that kernels take. It is good until Close.
func (r *Ring) Pointer() uintptr { return r.placement.pointer }

// Err returns why the first command or signal failed, or nil. A kernel gets only a status.
func (r *Ring) Err() error {
	if first := r.failure.Load(); first != nil {
		return failed(*first, "ring")
	}
	return nil
}

// report keeps the first failure, unless stopping has caused it.
func (r *Ring) report(err error, what string, args ...any) {
	if r.failure.Load() == nil && r.ctx.Err() == nil {
		described := fmt.Errorf("%s: %w", fmt.Sprintf(what, args...), err)
		r.failure.CompareAndSwap(nil, &described)
	}
}

// Stop cancels the commands that are under way, and returns once they no longer touch local memory. They and all later ones give
// FERRY_CLOSED, as do waits for the ring's own signals. The peers' signals that it has opened end too, but it waits for no peer.
func (r *Ring) Stop() {
	r.stopOnce.Do(func() {
		r.mu.Lock()
		r.cancel() // under the lock, so that nothing is added after this
		r.mu.Unlock()
		r.memory.State.CompareAndSwap(kernelring.Open, kernelring.Stopping)
		r.tasks.Wait()
		for _, region := range r.regions {
			_ = region.Close() // no store of these can fail
		}
	})
}

// Close stops the ring, waits for all the kernels that have been launched on its GPU, and frees it. With [NoDevice] it cannot wait,
// so if threads may still be using the ring, call Stop and join them first.
func (r *Ring) Close() (err error) {
	r.Stop()
	r.closeOnce.Do(func() { err = failed(r.placement.free(), "close a ring") })
	return err
}

// failed names the operation that met err, which may be nil.
func failed(err error, operation string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ferry: %s: %w", fmt.Sprintf(operation, args...), err)
}

// closeAll closes regions that may be nil, after a failure.
func closeAll(cause error, regions ...*ferry.Region) error {
	for _, region := range regions {
		if region != nil {
			cause = errors.Join(cause, region.Close())
		}
	}
	return cause
}
