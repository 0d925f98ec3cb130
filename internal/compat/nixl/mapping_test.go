package nixl

import (
	"bytes"
	"encoding/gob"
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	ownerVariable = "FERRY_TEST_VRAM_OWNER"
	vramSize      = 3000
)

func (a *testAgent) registerVRAM(tensor cudatest.Tensor) []addr.Row {
	rows := []addr.Row{{Addr: uint64(tensor.Start), Len: vramSize}}
	Check(a.t, a.Register(addr.Registration{Kind: addr.VRAM, Rows: rows, Backends: ucx}))
	return rows
}

type introduction struct {
	Metadata []byte
	Rows     []addr.Row
}

// startOwner returns a process that has registered Noise(1) on its GPU. That process is the same test, in which this
// call never returns.
func startOwner(t *testing.T, gpu cudatest.GPU, assignments ...string) (*fault.Process, introduction) {
	if os.Getenv(ownerVariable) != "" {
		owner := start(t, "owner", assignments...)
		rows := owner.registerVRAM(gpu.Tensor(Noise(1, vramSize)))
		Check(t, gob.NewEncoder(os.NewFile(3, "replies")).Encode(introduction{owner.Metadata(), rows}))
		_, _ = os.Stdin.Read(make([]byte, 1)) // until the test ends
		os.Exit(0)
	}
	replies, theirEnd, err := os.Pipe()
	Check(t, err)
	command := exec.Command(Must(os.Executable()), "-test.run", PatternOf(t))
	command.Env = append(os.Environ(), ownerVariable+"=1", RaceOptions("halt_on_error=1"))
	command.Stdout, command.Stderr, command.ExtraFiles = os.Stderr, os.Stderr, []*os.File{theirEnd}
	Must(command.StdinPipe())
	owner := Must(fault.Start(command))
	t.Cleanup(func() { Check(t, errors.Join(owner.Kill(), replies.Close())) })
	var hello introduction
	Check(t, errors.Join(theirEnd.Close(), gob.NewDecoder(replies).Decode(&hello)))
	return owner, hello
}

func TestGPUsOfOneHostMapEachOtherUnlessANetworkIsAskedFor(t *testing.T) {
	for transports, path := range map[string]string{"": "cuda", "tcp,shm": "cuda", "tcp": "tcp"} {
		t.Run("transports="+transports, func(t *testing.T) {
			gpu := cudatest.Use(t).GPU(0)
			source, back := gpu.Tensor(Noise(2, vramSize)), gpu.Tensor(make([]byte, vramSize))
			_, hello := startOwner(t, gpu, "FERRY_TRANSPORT="+transports)
			writer := start(t, "writer", "FERRY_TRANSPORT="+transports) // which gives nobody its metadata
			from, into := writer.registerVRAM(source), writer.registerVRAM(back)
			writer.add(hello.Metadata)
			theirs := Must(writer.List("owner", addr.VRAM, hello.Rows))
			write := Must(writer.Prepare(theirs, Must(writer.List("", addr.VRAM, from))))
			read := Must(writer.Prepare(Must(writer.List("", addr.VRAM, into)), theirs))
			Check(t, errors.Join(writer.run(write), writer.run(read), write.Fallback(), read.Fallback()))
			if write.Stats().Path != path || read.Stats().Path != path || !bytes.Equal(back.Read(0, vramSize), Noise(2, vramSize)) {
				t.Fatalf("the write was %+v, and the read %+v", write.Stats(), read.Stats())
			}
		})
	}
}

func TestDeregisteringWaitsForAPeerToUnmapButNotForEver(t *testing.T) {
	for name, thaws := range map[string]bool{"thawed": true, "frozen": false} {
		t.Run(name, func(t *testing.T) {
			gpu := cudatest.Use(t).GPU(0)
			source := gpu.Tensor(Noise(2, vramSize))
			owner, hello := startOwner(t, gpu)
			writer := start(t, "writer")
			from := writer.registerVRAM(source)
			writer.add(hello.Metadata)
			Check(t, writer.run(Must(writer.Prepare(Must(writer.List("owner", addr.VRAM, hello.Rows)), Must(writer.List("", addr.VRAM, from))))))

			Check(t, owner.Freeze())
			deregistered := Begin(func() error { return ErrOf(writer.Deregister(addr.VRAM, from, 0)) })
			WantPending(t, deregistered, "deregistering")
			if thaws {
				Check(t, owner.Thaw())
			}
			Check(t, Await(t, deregistered, "deregistering"))
			if warned := writer.hasLogged("has not unmapped"); warned == thaws {
				t.Fatalf("whether it has warned is %v", warned)
			}
			Check(t, owner.Kill())
			Eventually(t, "the mapping to end", func() bool { return mapref.AwaitRunning(0, 0) })
		})
	}
}
