package cuda_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
)

func TestACopyFollowsTheWorkThatWasQueuedBeforeIt(t *testing.T) {
	const size = 600 << 10
	defaults := map[string]cu.Stream{"null_stream": 0, "legacy_stream": 1, "threads_stream": 2}
	for _, by := range []string{"stream", "null_stream", "legacy_stream", "threads_stream", "event"} {
		for _, towards := range []string{"host", "peer"} {
			t.Run(by+"/"+towards, func(t *testing.T) {
				runtime.LockOSThread()
				t.Cleanup(runtime.UnlockOSThread)
				driver := cudatest.Use(t)
				p := conformance.Harness{Config: func() ferry.Config { return ferry.Config{} }}.NewPair(t)
				s, gpu, got := fixture{p.Initiator, t, driver}, driver.GPU(0), make([]byte, size)
				from, other, to := s.tensor(0, make([]byte, size)), gpu.Tensor(make([]byte, 8)), p.Local(got)
				if towards == "peer" {
					to = p.Remote(got)
				}
				stream, event := gpu.Stream(), gpu.Event()
				if handle, ok := defaults[by]; ok {
					stream = handle
				}
				gate := from.memory.Stream(uintptr(stream))
				if by == "event" {
					gate = from.memory.Event(uintptr(event))
				}
				record := func() { gpu.Do(func(c cu.Current) error { return c.Record(event, stream) }) }
				fill, finish := gpu.SlowFill(stream, from.Start, 7, size)
				defer finish()
				later, finishLater := gpu.SlowFill(stream, other.Start, 8, 8)
				defer finishLater()

				fill()
				record()
				request := Must(s.Prepare(to.All(), from.All()))
				Check(t, request.Start(p.Ctx, ferry.CopyOptions{After: gate}))
				later()
				record()
				WantPending(t, request.Done(), "the copy")
				finish()
				if cudatest.Real {
					finishLater() // streams share the hardware's queues, so one that is stuck may hold up any other
				}
				Check(t, request.Wait())
				WantBytes(t, got, Filled(7, size))
			})
		}
	}
}

func TestATransferIsCancelledWhileItsStreamIsStuck(t *testing.T) {
	s := newFixture(t, cudatest.Use(t))
	gpu, from, to := s.driver.GPU(0), s.tensor(0, Noise(1, 8)), s.host(make([]byte, 8))
	stream := gpu.Stream()
	fill, finish := gpu.SlowFill(stream, from.Start, 7, 8)
	defer finish()
	fill()
	ctx, cancel := context.WithTimeout(t.Context(), Pause)
	defer cancel()
	WantError(t, s.Copy(ctx, to.All(), from.All(), ferry.CopyOptions{After: from.memory.Stream(uintptr(stream))}), context.DeadlineExceeded)
	WantBytes(t, to.Bytes(), make([]byte, 8))
}

func TestDoneMeansVisibleOnAnyStream(t *testing.T) {
	const size = 4 << 20
	s := newFixture(t, cudatest.Use(t))
	gpu, to, from := s.driver.GPU(0), s.tensor(0, make([]byte, size)), s.host(make([]byte, size))
	stream, seen := gpu.Stream(), gpu.Pinned(size)
	for round, src := range []ferry.List{from.All(), from.Strided(0, 4096, 0, size/4096)} {
		copy(from.Bytes(), Filled(byte(round+1), size))
		Check(t, s.copy(to.All(), src))
		gpu.Do(func(c cu.Current) error {
			return errors.Join(c.Copy(stream, cu.AddressOf(seen), to.Start, size), c.Drain(stream))
		})
		WantBytes(t, seen, from.Bytes())
	}
}

func TestABadGateFailsItsTransfer(t *testing.T) {
	fake := cudatest.UseFake(t)
	s, m := newFixture(t, fake.Driver), Must(cuda.Alloc(0, 8))
	after := func(gate ferry.Gate) error {
		return s.Copy(Context(t), ferry.List{}, ferry.List{}, ferry.CopyOptions{After: gate})
	}
	WantError(t, after(m.Stream(uintptr(fake.GPU(1).Stream()))), nil, "the stream on GPU 0", "another GPU's")
	WantError(t, after(m.Event(0)), nil, "the event on GPU 0", "null")
	ofAnotherGPU := m.Event(uintptr(fake.GPU(1).Event()))
	for _, function := range []string{"cuEventCreate", "cuStreamCreateWithPriority", "cuStreamWaitEvent", "cuEventRecord", "cuEventQuery"} {
		fake.Fail(function, 1, cu.Unknown)
		WantError(t, after(ofAnotherGPU), nil, function)
	}
	Check(t, errors.Join(after(ofAnotherGPU), m.Close()))
	WantError(t, after(m.Stream(0)), ferry.ErrClosed)
}
