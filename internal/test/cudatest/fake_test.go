package cudatest_test

import (
	"errors"
	"runtime/debug"
	"strings"
	"testing"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { cudatest.Main(m) }

func TestDeviceMemoryCannotBeRead(t *testing.T) {
	start := cudatest.UseFake(t).GPU(0).Tensor(Noise(1, 8)).Start
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() == nil {
			t.Error("there was no fault")
		}
	}()
	t.Log(**(**byte)(unsafe.Pointer(&start)))
}

func TestTheFakeCatchesMistakes(t *testing.T) {
	type fixture struct {
		cudatest.Fake
		gpu    cudatest.GPU
		stream cu.Stream
		memory cu.Address
	}
	launch := func(s fixture, src cu.Address) {
		table := append(cu.TableIn(s.gpu.Pinned(cu.RowSize)), cu.Row{Dst: s.memory, Src: src, Size: 8})
		s.gpu.Do(func(c cu.Current) error {
			kernel := Must(c.LoadKernel())
			Check(t, c.Launch(s.stream, kernel, table))
			_, _ = c.Drain(s.stream), c.UnloadKernel(kernel)
			return nil
		})
	}
	pageable := Noise(1, 1<<20)
	for name, c := range map[string]struct {
		mistake func(fixture)
		caught  string
	}{
		"no_context": {func(s fixture) { _ = s.Call("cuStreamQuery", uintptr(s.stream)) }, "no context is current"},
		"wrong_context": {func(s fixture) {
			s.GPU(1).Do(func(c cu.Current) error { _, _ = c.Idle(s.stream); return nil })
		}, "context == current()"},
		"pageable_copy": {func(s fixture) {
			s.gpu.Do(func(c cu.Current) error { _ = c.Copy(s.stream, s.memory, cu.AddressOf(pageable), 8); return nil })
		}, "cuMemcpyAsync"},
		"pageable_row":   {func(s fixture) { launch(s, cu.AddressOf(pageable)) }, "pageable"},
		"no_peer_access": {func(s fixture) { launch(s, s.GPU(1).Tensor(Noise(1, 8)).Start) }, "out of reach"},
		"early_unlock": {func(s fixture) {
			defer s.Pause()()
			s.gpu.Do(func(c cu.Current) error {
				at := cu.AddressOf(pageable)
				return errors.Join(c.Lock(at, 8), c.Copy(s.stream, s.memory, at, 8), c.Unlock(at))
			})
		}, "a stream has work for the memory"},
	} {
		t.Run(name, func(t *testing.T) {
			fake := cudatest.UseFake(t)
			s := fixture{Fake: fake, gpu: fake.GPU(0)}
			s.stream, s.memory = s.gpu.Stream(), s.gpu.Tensor(Noise(1, 8)).Start
			c.mistake(s)
			s.gpu.Do(func(c cu.Current) error { _ = c.Drain(s.stream); return nil })
			fake.Crash(0, cu.Success)
			if got := fake.Violation(); !strings.Contains(got, c.caught) {
				t.Fatalf("got violation %q", got)
			}
		})
	}
}
