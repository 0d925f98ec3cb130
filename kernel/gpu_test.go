package kernel_test

import (
	"net/netip"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	kr "github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
	"github.com/ferry-xfer/ferry/kernel"
	"github.com/ferry-xfer/ferry/store/cuda"
)

func TestOnFakeNICs(t *testing.T) {
	network := new(softnic.Network)
	var transport ferry.Transport
	hook.Point(&transport, rails.New("soft", func(netip.Addr) ([]nic.Device, error) {
		return []nic.Device{network.NewDevice(softnic.Options{})}, nil
	}))
	exchange(t, by(transport))
}

// producerOn works from a copy of the ring's descriptor, which lies in the GPU's memory.
func producerOn(t *testing.T, ring *kernel.Ring) *kr.Producer {
	onGPU, descriptor := Must(cuda.Wrap(ring.Pointer(), int64(kr.DescriptorSize))), make([]byte, kr.DescriptorSize)
	Must(onGPU.ReadAt(descriptor, 0))
	Check(t, onGPU.Close())
	return kr.ProducerOf(descriptor)
}

func TestNoCopyOnAGPUWithARingCanWaitForAKernel(t *testing.T) {
	const size = 2 << 20
	fake, p := cudatest.UseFake(t), conformance.Harness{Config: byTCP}.NewPair(t)
	memory, host, remote := Must(cuda.Alloc(0, size)), make([]byte, size), make([]byte, size)
	Must(memory.WriteAt(Noise(1, size), 0))
	pool, ring := Must(p.Initiator.Attach(memory)), Closing(t, Must(kernel.NewRing(p.Initiator, kernel.Options{})))
	producer, local := producerOn(t, ring), p.Local(host)
	scattered := func(r *ferry.Region) ferry.List { return r.Strided(0, 4096, 8192, 20) }
	requests := []*ferry.Request{
		Must(p.Initiator.Prepare(scattered(p.Remote(remote)), scattered(pool))),
		Must(p.Initiator.Prepare(local.All(), pool.All())),
	}
	blocking := func() int {
		return fake.Calls("cuLaunchKernel") + fake.Calls("cuMemHostRegister") + fake.Calls("cuMemAlloc") + fake.Calls("cuMemHostAlloc")
	}
	before := blocking()
	for _, request := range requests {
		serial := producer.Post(kr.Command{Operation: kr.Start, Src: uint32(Must(ring.AddRequest(request, nil)))})
		if status := producer.Wait(serial); status != kr.OK {
			t.Fatal(status, ring.Err())
		}
	}
	if blocking() != before {
		t.Errorf("%d calls might have waited for a kernel", blocking()-before)
	}
	WantError(t, memory.Fallback(), nil, "has a ring")

	Check(t, ring.Close())
	for _, request := range requests {
		before := blocking()
		Check(t, request.Start(p.Ctx, ferry.CopyOptions{}))
		Check(t, request.Wait())
		if blocking() == before {
			t.Error("the fast path has not come back")
		}
	}
	WantBytes(t, host, Noise(1, size))
	WantBytes(t, remote[8192:][:4096], Noise(1, size)[8192:][:4096])
}

func TestARingIsFreedOnlyOnceKernelsHaveEnded(t *testing.T) {
	gpu := cudatest.UseFake(t).GPU(0)
	ring := Must(kernel.NewRing(conformance.NewAgent(t, "a", byTCP()), kernel.Options{}))
	producer := producerOn(t, ring)
	memory := Closing(t, Must(cuda.Alloc(0, 8)))
	launch, finish := gpu.SlowFill(gpu.Stream(), cu.Address(memory.Pointer()), 1, 8)
	launch()
	closing := Begin(ring.Close)
	if status := producer.Wait(1); status != kr.Closed {
		t.Errorf("got status %d", status)
	}
	WantPending(t, closing, "closing")
	finish()
	Check(t, Await(t, closing, "closing"))
}

// The fake fails the test if anything is left.
func TestASetUpThatFailsLeavesNothing(t *testing.T) {
	fake, agent := cudatest.UseFake(t), conformance.NewAgent(t, "a", byTCP())
	WantError(t, ErrOf(kernel.NewRing(agent, kernel.Options{Device: 99})), ferry.ErrNotFound)
	Closing(t, Must(cuda.Alloc(0, 8))) // so that the device is open
	for _, call := range []string{"cuMemAlloc_v2", "cuMemHostAlloc", "cuMemcpyAsync"} {
		live := fake.Live()
		fake.Fail(call, 1, cu.OutOfMemory)
		WantError(t, ErrOf(kernel.NewRing(agent, kernel.Options{})), ferry.ErrLimit, "new ring")
		if fake.Live() != live {
			t.Errorf("a failure of %s has left %d objects", call, fake.Live()-live)
		}
	}
}
