package copybench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/kernel"
)

// A ring starts an initiator's requests as a kernel would, with the benchmark's threads in the kernel's place.
type ring struct {
	*kernel.Ring
	producer *kernelring.Producer
}

func newRing(agent *ferry.Agent, c *Config) (*ring, error) {
	r, err := kernel.NewRing(agent, kernel.Options{Device: kernel.NoDevice, Slots: min(c.inFlight()*c.targets(), maxInFlight)})
	if err != nil {
		return nil, err
	}
	return &ring{r, kernelring.NewProducer(r.Pointer())}, nil
}

// A ringRequest has the notification that it was added with. Its duration includes the way to the proxy and back.
type ringRequest struct {
	*ferry.Request
	ring   *ring
	handle kernel.Handle
	serial uint64
	began  time.Time
	took   time.Duration // zero while it is under way
}

func (r *ring) add(request *ferry.Request, notify []byte) (prepared, error) {
	handle, err := r.AddRequest(request, notify)
	return &ringRequest{Request: request, ring: r, handle: handle}, err
}

func (r *ringRequest) Start(context.Context, ferry.CopyOptions) error {
	r.began, r.took = time.Now(), 0
	r.serial = r.ring.producer.Post(kernelring.Command{Operation: kernelring.Start, Src: uint32(r.handle)})
	return nil
}

func (r *ringRequest) Wait() error {
	status := r.ring.producer.Wait(r.serial)
	r.took = time.Since(r.began)
	if status != kernelring.OK {
		return errors.Join(fmt.Errorf("a command of the ring has status %d", status), r.ring.Err())
	}
	return nil
}

func (r *ringRequest) Stats() ferry.Stats {
	if r.took == 0 {
		return ferry.Stats{Duration: time.Since(r.began)}
	}
	stats := r.Request.Stats()
	stats.Duration = r.took
	return stats
}

func (r *ringRequest) Close() error { return errors.Join(r.ring.Remove(r.handle), r.Request.Close()) }
