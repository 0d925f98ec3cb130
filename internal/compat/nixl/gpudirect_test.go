package nixl

import (
	"os"
	"testing"

	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestFilesAndVRAMUseCuFile(t *testing.T) {
	const page, files = 4096, maxOpenInBatch + 3
	fake := cudatest.UseFake(t)
	whole := fake.GPU(0).Tensor(make([]byte, (files+1)*page))
	tensor := whole.At(int(-whole.Start % page))
	Must(tensor.WriteAt(Noise(1, files*page), 0))
	a := start(t, "agent")
	Check(t, a.Register(addr.Registration{Kind: addr.VRAM, Rows: []addr.Row{{Addr: uint64(tensor.Start), Len: files * page}}, Backends: posix}))

	var paths, texts []string
	var inGPU, inFiles []addr.Row
	for i := range uint64(files) {
		path := TempFile(t, "block", "")
		device, text := 1<<20+i, "rw:"+path
		if i != 1 { // the others are the caller's
			device, text = uint64(Closing(t, Must(os.OpenFile(path, os.O_RDWR, 0))).Fd()), ""
		}
		paths, texts, inFiles = append(paths, path), append(texts, text), append(inFiles, addr.Row{Len: page, Device: device})
		inGPU = append(inGPU, addr.Row{Addr: uint64(tensor.Start) + i*page, Len: page})
	}
	Check(t, a.Register(addr.Registration{Kind: addr.File, Rows: inFiles, Texts: texts, Backends: posix}))
	gpu, stored := Must(a.List("", addr.VRAM, inGPU)), Must(a.List("", addr.File, inFiles))

	write := Must(a.Prepare(stored, gpu))
	Check(t, a.run(write))
	for i, path := range paths {
		WantBytes(t, Must(os.ReadFile(path)), Noise(1, files*page)[i*page:][:page])
	}
	if write.Stats().Path != "gds" {
		t.Fatalf("got %+v: %v", write.Stats(), write.Fallback())
	}

	fake.SetCuFile(cudatest.CuFileStatus, 0)
	Must(tensor.WriteAt(make([]byte, files*page), 0))
	read := Must(a.Prepare(gpu, stored))
	Check(t, a.run(read))
	WantBytes(t, tensor.Read(0, files*page), Noise(1, files*page))
	WantError(t, read.Fallback(), nil, "compatibility mode")
}
