package cuda

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
)

// A gate is polled, since a wait in the driver could not be cancelled. It does that less often as time goes by.
const longestSleep = time.Millisecond

// Stream returns a gate for [ferry.CopyOptions.After]. A transfer waits for the work that was queued on the stream
// before its Start or Copy was called, and for none that comes later. The gate may be used again and again.
//
// The stream is a CUstream or cudaStream_t of this memory's device, such as PyTorch's Stream.cuda_stream, and 0
// is the legacy default stream. It need only last until that call returns.
func (m *Memory) Stream(stream uintptr) ferry.Gate {
	return gate{m.b, "stream", func(c cu.Current, mark cu.Event) error {
		err := c.Record(mark, cu.Stream(stream))
		if cu.ResultOf(err) == cu.InvalidHandle {
			return fmt.Errorf("it may be another GPU's: %w", err)
		}
		return err
	}}
}

// Event is like [Memory.Stream] for a CUevent or cudaEvent_t of any device. A transfer waits for the work that the
// event stood for when its Start or Copy was called. After that the event may be recorded again, or destroyed.
func (m *Memory) Event(event uintptr) ferry.Gate {
	return gate{m.b, "event", func(c cu.Current, mark cu.Event) error {
		if event == 0 {
			return errors.New("it is null")
		}
		// A stream of its own, so that no copy is held up behind the wait.
		stream, err := c.NewStream()
		if err != nil {
			return err
		}
		err = c.Follow(stream, cu.Event(event))
		if err == nil {
			err = c.Record(mark, stream)
		}
		return errors.Join(err, c.DestroyStream(stream))
	}}
}

type gate struct {
	b      *block
	what   string
	record func(c cu.Current, mark cu.Event) error
}

func (g gate) Mark() func(context.Context) error {
	if !g.b.guard.Acquire() {
		return func(context.Context) error { return g.failed(errMemoryClosed) }
	}
	d := g.b.device.retain()
	g.b.guard.Release()

	var mark cu.Event
	err := d.context.Do(func(c cu.Current) (err error) {
		mark, err = c.NewEvent()
		if err != nil {
			mark = 0
			return err
		}
		return g.record(c, mark)
	})
	return func(ctx context.Context) error {
		if err == nil {
			err = d.await(ctx, mark)
		}
		if mark != 0 {
			err = errors.Join(err, d.context.Do(func(c cu.Current) error { return c.DestroyEvent(mark) }))
		}
		return g.failed(errors.Join(err, d.release()))
	}
}

func (g gate) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("wait for the %s on GPU %d: %w", g.what, g.b.device.ordinal, err)
}

func (d *device) await(ctx context.Context, mark cu.Event) error {
	for began := clock.Now(); ; {
		var reached bool
		err := d.context.Do(func(c cu.Current) (err error) {
			reached, err = c.Reached(mark)
			return err
		})
		if reached || err != nil {
			return err
		}
		if waited := clock.Now() - began; waited > spinFor && !clock.Sleep(ctx, min(waited/4, longestSleep)) {
			return ctx.Err()
		}
	}
}
