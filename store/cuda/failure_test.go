package cuda_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// calls are the ways in to the package.
var calls = []func() error{
	func() error { return ErrOf(cuda.Devices()) },
	func() error { return ErrOf(cuda.Alloc(0, 8)) },
	func() error { return ErrOf(cuda.Wrap(4096, 8)) },
}

func TestNoDriver(t *testing.T) {
	cudatest.Name(t, filepath.Join(t.TempDir(), "libcuda.so.1"))
	for _, call := range calls {
		WantError(t, call(), nil, "no usable NVIDIA driver", "libcuda.so.1")
	}
}

func TestTheToolkitsStub(t *testing.T) {
	stub := os.Getenv("FERRY_TEST_CUDA_STUB")
	if stub == "" {
		Lacks(t, "stub of the CUDA driver", errors.New("run the tests by .ci/cuda"))
	}
	cudatest.Name(t, stub) // which has been loaded, with every symbol, if it gets to answer
	for _, call := range calls {
		WantError(t, call(), nil, "stub and not a driver", "cuInit")
	}
}

func TestNoDevice(t *testing.T) {
	fake := cudatest.UseFake(t)
	for _, call := range calls {
		fake.Fail("cuInit", 1, cu.NoDevice)
		WantError(t, call(), nil, "sees no GPU", "CUDA_VISIBLE_DEVICES")
	}
}

func TestAllocIsAllOrNothing(t *testing.T) {
	fake := cudatest.UseFake(t)
	for function, nth := range map[string]int{
		"cuInit": 1, "cuDeviceGetCount": 1, "cuDeviceGet": 1, "cuDevicePrimaryCtxRetain": 1, "cuCtxPushCurrent_v2": 1,
		"cuThreadExchangeStreamCaptureMode": 1, "cuModuleLoadData": 1, "cuModuleGetFunction": 1, "cuMemHostAlloc": 1,
		"cuCtxGetStreamPriorityRange": 2, "cuStreamCreateWithPriority": 3, "cuEventCreate": 8, "cuMemAlloc_v2": 1, "cuMemsetD8Async": 1,
	} {
		before := fake.Live()
		fake.Fail(function, nth, cu.OutOfMemory)
		WantError(t, ErrOf(cuda.Alloc(1, 4096)), ferry.ErrLimit, function)
		if left := fake.Live() - before; left != 0 {
			t.Fatalf("a failure of %s left %d objects", function, left)
		}
	}
}

func TestAFailedCopyReturnsOnlyOnceTheDeviceHasFinished(t *testing.T) {
	const size = 3 << 20
	for function, nth := range map[string]int{"cuMemcpyAsync": 2, "cuLaunchKernel": 1, "cuEventRecord": 1, "cuEventSynchronize": 1} {
		t.Run(function, func(t *testing.T) {
			fake := cudatest.UseFake(t)
			s := newFixture(t, fake.Driver)
			from, to := s.tensor(0, Noise(1, size)), s.host(make([]byte, size))
			pieces := func(r *ferry.Region) ferry.List { // two for engines, and some for the kernel
				return ferry.Concat(r.Strided(0, 1<<20, 1<<20+1, 2), r.Strided(size-1000, 10, 20, 40))
			}
			resume := fake.Pause()
			fake.Fail(function, nth, cu.Unknown)
			copied := Begin(func() error { return s.copy(pieces(to), pieces(from.Region)) })
			WantPending(t, copied, "the copy")
			resume()
			WantError(t, Await(t, copied, "the copy"), nil, "GPU 0", function, "CUDA error 999")

			for range 8 { // on every queue, of which none has kept anything of the failure
				clear(to.Bytes())
				Check(t, s.copy(to.Range(0, 100), from.Range(0, 100)))
				WantBytes(t, to.Bytes(), append(Noise(1, 100), make([]byte, size-100)...))
			}
		})
	}
}

func TestClosingAndCancellingWaitForTheDevice(t *testing.T) {
	const size = 1 << 20
	for _, ends := range []string{"region", "host", "memory", "context"} {
		t.Run(ends, func(t *testing.T) {
			fake := cudatest.UseFake(t)
			s, m := newFixture(t, fake.Driver), Must(cuda.Alloc(0, size))
			device, host := Must(s.Attach(m)), s.host(Noise(1, size))
			request := Must(s.Prepare(conformance.Endless(device), conformance.Endless(host)))
			ctx, cancel := context.WithCancel(Context(t))
			defer cancel()
			resume, before := fake.Pause(), fake.Calls("cuEventSynchronize")
			Check(t, request.Start(ctx, ferry.CopyOptions{}))
			Eventually(t, "the copy to sleep", func() bool { return fake.Calls("cuEventSynchronize") > before })

			want := ferry.ErrClosed
			end := map[string]func() error{"region": device.Close, "host": host.Close, "memory": m.Close}[ends]
			if end == nil {
				cancel()
				want, end = context.Canceled, request.Close
			}
			ended := Begin(end)
			WantPending(t, ended, "Close")
			resume()
			Check(t, Await(t, ended, "Close"))
			WantError(t, request.Wait(), want)
		})
	}
}

func TestACrashFailsCopiesOnBothSidesAndLeaksNothing(t *testing.T) {
	const size, illegalAddress = 100_000, 700
	fake := cudatest.UseFake(t)
	p := conformance.Harness{Config: func() ferry.Config { return ferry.Config{} }}.NewPair(t)
	device := Must(p.Owner.Attach(Must(cuda.Alloc(0, size))))
	_, remote := p.Share(device.All())
	resume, before := fake.Pause(), fake.Calls("cuEventSynchronize")
	write := p.Start(remote.All(), p.Local(Noise(1, size)).All(), "stored")
	Eventually(t, "the copy to sleep", func() bool { return fake.Calls("cuEventSynchronize") > before })
	fake.Crash(0, illegalAddress)
	resume()
	WantError(t, write.Wait(), nil, "GPU 0", "CUDA_ERROR_ILLEGAL_ADDRESS")
	p.WantNoNotification()
	WantError(t, p.Copy(p.Local(make([]byte, size)).All(), remote.All()), nil, "CUDA_ERROR_ILLEGAL_ADDRESS")
	WantError(t, device.Close(), nil, "CUDA_ERROR_ILLEGAL_ADDRESS")
	WantError(t, ErrOf(cuda.Alloc(0, size)), nil, "CUDA_ERROR_ILLEGAL_ADDRESS")

	fake.Crash(0, cu.Success) // to show that Ferry has kept nothing of the crash
	again, got := Must(cuda.Alloc(0, size)), Must(p.Owner.Attach(spy{make(chan []byte, 1)}))
	Check(t, p.Owner.Copy(p.Ctx, Must(p.Owner.Attach(again)).All(), got.Range(0, size), ferry.CopyOptions{}))
	Check(t, again.Fallback())
}
