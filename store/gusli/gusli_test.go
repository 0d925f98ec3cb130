package gusli

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/guslitest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/storetest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const block = 4096

func open(t testing.TB, address string) *Device {
	return Closing(t, Must(Open(address, "11", Options{Write: true})))
}

func contents(d *Device) []byte { return Must(io.ReadAll(io.NewSectionReader(d, 0, d.Size()))) }

// An orderlyWriter goes round the server. It waits while part of a block is rewritten, as any writer of a device must.
type orderlyWriter struct {
	io.WriterAt
	writes *sync.RWMutex
}

func (w orderlyWriter) WriteAt(p []byte, off int64) (int, error) {
	w.writes.RLock()
	defer w.writes.RUnlock()
	return w.WriterAt.WriteAt(p, off)
}

func TestConformance(t *testing.T) {
	guslitest.Need(t)
	address, path := guslitest.Address(t), TempFile(t, "device", "")
	Check(t, os.Truncate(path, 64<<30))
	guslitest.Serve(t, "file", address, path)
	backing := Closing(t, Must(os.OpenFile(path, os.O_RDWR, 0)))
	writes := &open(t, address).connection.writes
	var used atomic.Int64
	storetest.Run(t, storetest.Harness{New: func(_ testing.TB, content []byte) (ferry.Store, storetest.Backing) {
		size := int64(len(content))
		room := (size/block + 1) * block
		offset := used.Add(room) - room
		if size == 0 {
			offset = 64 << 30
		}
		Must(backing.WriteAt(content, offset))
		return Must(Open(address, "11", Options{Write: true, Offset: offset, Size: size})), struct {
			io.ReaderAt
			io.WriterAt
		}{io.NewSectionReader(backing, offset, size), orderlyWriter{io.NewOffsetWriter(backing, offset), writes}}
	}})
}

// The example puts each block's offset in its first word, and aborts on a write that has another.
func TestGUSLIsExampleServer(t *testing.T) {
	guslitest.Need(t)
	address := guslitest.Address(t)
	guslitest.Serve(t, "example", address)
	d := open(t, address)
	if d.Size() != 4<<30 || d.BlockSize() != block {
		t.Fatalf("it has %d bytes in blocks of %d", d.Size(), d.BlockSize())
	}
	last := make([]byte, 5<<20)
	at := d.Size() - int64(len(last))
	Must(d.ReadAt(last, at))
	for i := 0; i < len(last); i += block {
		if got := int64(binary.NativeEndian.Uint64(last[i:])); got != at+int64(i) {
			t.Fatalf("the block at %d is that at %d", at+int64(i), got)
		}
	}
	Must(d.WriteAt(last, at))
}

func TestAnyRangesMatchTheFile(t *testing.T) {
	guslitest.Need(t)
	want := Noise(1, 8<<20)
	address, path, _ := guslitest.ServeFile(t, want)
	d, random := open(t, address), rand.New(rand.NewPCG(1, 2))
	for i := range 200 {
		size := random.IntN(1 << random.IntN(23))
		at := random.IntN(len(want) - size)
		got := make([]byte, size)
		Must(d.ReadAt(got, int64(at)))
		WantBytes(t, got, want[at:at+size])
		copy(want[at:], Noise(byte(i), size))
		Must(d.WriteAt(want[at:at+size], int64(at)))
	}
	// These are more requests than a batch holds.
	var pieces []store.Piece
	for at := 0; at < len(want); at += 2 * block {
		clear(want[at : at+block])
		pieces = append(pieces, store.Piece{Offset: int64(at), Memory: want[at : at+block]})
	}
	Check(t, d.Capabilities().Batcher.Move(true, pieces))
	WantBytes(t, Must(os.ReadFile(path)), want)
}

func TestWritesToOneBlockKeepEachOther(t *testing.T) {
	guslitest.Need(t)
	address, path, _ := guslitest.ServeFile(t, make([]byte, block))
	want := Noise(1, block)
	var writers sync.WaitGroup
	for first := range 4 {
		writers.Go(func() {
			d := open(t, address)
			for at := first * 16; at < block; at += 64 {
				Must(d.WriteAt(want[at:at+16], int64(at)))
			}
		})
	}
	writers.Wait()
	WantBytes(t, Must(os.ReadFile(path)), want)
}

func TestOneServerWithSeveralDevices(t *testing.T) {
	guslitest.Need(t)
	args := []string{"file"}
	for i := range 3 {
		args = append(args, guslitest.Address(t), TempFile(t, "device", Noise(byte(i), 4*block)))
	}
	guslitest.Serve(t, args...)
	var opening sync.WaitGroup
	var devices [3]*Device
	for i := range devices {
		opening.Go(func() { devices[i] = open(t, args[1+2*i]) })
	}
	opening.Wait()
	for i, d := range devices {
		WantBytes(t, contents(d), Noise(byte(i), 4*block))
	}
}

func TestRangesAndAccessAreChecked(t *testing.T) {
	guslitest.Need(t)
	content := Noise(1, 2*block)
	address, path, _ := guslitest.ServeFile(t, content)
	WantError(t, ErrOf(Open(address, "11", Options{Offset: 1, Size: 2 * block})), ferry.ErrRange, "holds 8192 bytes")
	part := Closing(t, Must(Open(address, "11", Options{Write: true, Offset: 100, Size: 50})))
	WantBytes(t, contents(part), content[100:150])
	WantError(t, ErrOf(part.WriteAt(make([]byte, 2), 49)), ferry.ErrRange)
	WantError(t, ErrOf(part.WriteAt(make([]byte, 2), -1)), ferry.ErrRange)
	WantError(t, ErrOf(Open(address, "12", Options{})), ferry.ErrExists, "another ID")
	readOnly := Closing(t, Must(Open(address, "11", Options{})))
	WantError(t, ErrOf(readOnly.WriteAt(make([]byte, 2), 0)), ferry.ErrDenied)
	Check(t, part.Close())
	WantError(t, ErrOf(part.ReadAt(make([]byte, 2), 0)), ferry.ErrClosed)
	WantBytes(t, contents(readOnly), content)
	WantBytes(t, Must(os.ReadFile(path)), content)
}

func TestASecondProcessIsRefused(t *testing.T) {
	guslitest.Need(t)
	address, _, _ := guslitest.ServeFile(t, Noise(1, block))
	d := open(t, address)
	_, err := startClient(address, "11", Options{Cookie: "x", ClientName: "x", MaxRequests: 1, Timeout: time.Minute})
	WantError(t, err, ferry.ErrPeerLost, "another process is using the device")
	WantBytes(t, contents(d), Noise(1, block))
}

func TestAFailedRequestIsAnError(t *testing.T) {
	guslitest.Need(t)
	address := guslitest.Address(t)
	guslitest.Serve(t, "failing", address)
	d := open(t, address)
	for range 2 {
		if _, err := d.WriteAt(make([]byte, 4<<20), 0); err == nil || !strings.Contains(err.Error(), "E_PERM_FAIL_NO_RETRY") {
			t.Fatal(err)
		}
	}
}

func TestAStalledServerTimesOut(t *testing.T) {
	guslitest.Need(t)
	address := guslitest.Address(t)
	server := guslitest.Serve(t, "stuck", address)
	d := open(t, address)
	d.connection.client.timeout = 50 * time.Millisecond
	WantError(t, ErrOf(d.WriteAt(Noise(1, block), 0)), ferry.ErrPeerLost, "did not answer within 50ms")
	for range 8 {
		WantError(t, ErrOf(d.WriteAt(Noise(2, block), block)), ferry.ErrPeerLost, "did not answer")
	}
	WantBytes(t, d.connection.client.buffer[:block], Noise(1, block)) // the server may yet write them

	Check(t, server.Signal(syscall.SIGSTOP))
	WantError(t, ErrOf(Open(address, "11", Options{Timeout: 50 * time.Millisecond})), ferry.ErrPeerLost, "did not answer")
}

// The library would connect again to a server that is back, with another buffer than the one that is mapped here.
func TestAServerThatDiesFailsTheDeviceUntilItIsOpenedAgain(t *testing.T) {
	guslitest.Need(t)
	for _, busy := range []bool{false, true} {
		address, path := guslitest.Address(t), TempFile(t, "device", Noise(1, block))
		server := guslitest.Serve(t, "half", address)
		d := open(t, address)
		read := func() error { return ErrOf(d.ReadAt(make([]byte, 2*maxRequest), 0)) }
		var pending <-chan error
		if busy {
			pending = Begin(read)
			WantPending(t, pending, "the read")
		}
		guslitest.Serve(t, "file", address, path)
		Check(t, server.Kill())
		if busy {
			WantError(t, Await(t, pending, "the read"), ferry.ErrPeerLost, "the server has gone")
		}
		WantError(t, read(), ferry.ErrPeerLost, "the server has gone")
		again := open(t, address)
		Check(t, d.Close())
		WantBytes(t, contents(again), Noise(1, block))
	}
}

func TestOpenFailsWithNoServer(t *testing.T) {
	guslitest.Need(t)
	WantError(t, ErrOf(Open(guslitest.Address(t), "11", Options{})), ferry.ErrPeerLost, "no server accepts")
}

func TestOpenExplainsItsProgram(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	address := filepath.Join(ShortTempDir(t), "socket")
	WantError(t, ErrOf(Open(address, "11", Options{})), ferry.ErrNotFound, "ferry-gusli", "compile")
	Check(t, os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\necho no libgusli_clnt.so >&2\nexit 127\n"), 0o700))
	WantError(t, ErrOf(Open(address, "11", Options{})), ferry.ErrPeerLost, "no libgusli_clnt.so")
}

func TestOpenRefusesWhatGUSLIWouldMisread(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for _, c := range []struct {
		address, id string
		options     Options
		phrase      string
	}{
		{"", "1", Options{}, "absolute path"},
		{"socket", "1", Options{}, "absolute path"},
		{"/a b", "1", Options{}, "the address must"},
		{"/" + strings.Repeat("a", 63), "1", Options{}, "1 to 63"},
		{"/a", "", Options{}, "the ID must"},
		{"/a", "1\n2", Options{}, "the ID must"},
		{"/a", "1", Options{Cookie: "a#b"}, "the cookie must"},
		{"/a", "1", Options{Offset: -1}, "offset is -1"},
		{"/a", "1", Options{MaxRequests: -1}, "requests is -1"},
	} {
		WantError(t, ErrOf(Open(c.address, c.id, c.options)), ferry.ErrRange, c.phrase)
	}
}
