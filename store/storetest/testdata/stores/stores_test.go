package stores

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/storetest"
)

func TestDisk(t *testing.T) {
	storetest.Run(t, storetest.Harness{New: newDisk})
}

func newDisk(t testing.TB, content []byte) (ferry.Store, storetest.Backing) {
	path := filepath.Join(t.TempDir(), "disk")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	backing := open(t, path)
	t.Cleanup(func() { backing.Close() })
	return &Disk{open(t, path), int64(len(content))}, backing
}

func open(t testing.TB, path string) *os.File {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestBatcher(t *testing.T) { storetest.Run(t, storetest.Harness{New: newBatcher}) }

func newBatcher(t testing.TB, content []byte) (ferry.Store, storetest.Backing) {
	disk, backing := newDisk(t, content)
	return &Batcher{*disk.(*Disk)}, backing
}

func TestBlob(t *testing.T) { storetest.Run(t, storetest.Harness{New: newBlob}) }

func newBlob(_ testing.TB, content []byte) (ferry.Store, storetest.Backing) {
	server := new(Server)
	server.Store(&content)
	return &Blob{server, int64(len(content))}, server
}

func (s *Server) ReadAt(p []byte, off int64) (int, error) {
	return bytes.NewReader(*s.Load()).ReadAt(p, off)
}

func (s *Server) WriteAt(p []byte, off int64) (int, error) {
	next := slices.Clone(*s.Load())
	n := copy(next[off:], p)
	s.Store(&next)
	return n, nil
}

func TestReadOnly(t *testing.T) {
	storetest.Run(t, storetest.Harness{New: func(t testing.TB, content []byte) (ferry.Store, storetest.Backing) {
		disk, backing := newDisk(t, content)
		return struct{ ferry.Store }{disk}, backing
	}})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A solo batcher is not MultiStore, so it may use its receiver for every piece.
type solo struct{ Batcher }

func (s *solo) Capabilities() store.Capabilities {
	return store.Capabilities{Self: s, Path: "solo", Batcher: s}
}

func (s *solo) Move(write bool, pieces []store.Piece) error {
	for i := range pieces {
		pieces[i].Batcher = &s.Batcher
	}
	return s.Batcher.Move(write, pieces)
}

func TestSeveralKindsInOneList(t *testing.T) {
	const block, blocks = 100, 3
	agent := must(ferry.NewAgent("mixed", ferry.Config{}))
	defer agent.Close()
	var lists []ferry.List
	var backings []storetest.Backing
	for range 2 {
		for _, kind := range []func(*Disk) ferry.Store{
			func(d *Disk) ferry.Store { return &solo{Batcher{*d}} },
			func(d *Disk) ferry.Store { return &Batcher{*d} },
			func(d *Disk) ferry.Store {
				defer d.Close()
				return must(file.Open(d.Name(), file.Options{Write: true}))
			},
			func(d *Disk) ferry.Store { return d },
		} {
			disk, backing := newDisk(t, make([]byte, block*blocks))
			lists, backings = append(lists, must(agent.Attach(kind(disk.(*Disk)))).Blocks(block)), append(backings, backing)
		}
	}
	var order []int // one block of each store in turn
	for i := range len(lists) * blocks {
		order = append(order, i%len(lists)*blocks+i/len(lists))
	}
	content, back := make([]byte, len(order)*block), make([]byte, len(order)*block)
	for i := range content {
		content[i] = byte(1 + i/block)
	}
	memory := func(b []byte) ferry.List { return must(agent.Register(b)).Blocks(block).Pick(order) }
	copyOn := func(path string, dst, src ferry.List) {
		request := must(agent.Prepare(dst, src))
		if err := request.Start(t.Context(), ferry.CopyOptions{}); err != nil {
			t.Fatal(err)
		}
		if err := request.Wait(); err != nil || request.Stats().Path != path {
			t.Fatalf("the copy went by %q, want %q, and returned %v", request.Stats().Path, path, err)
		}
	}
	copyOn("solo", ferry.Concat(lists...).Pick(order), memory(content))
	copyOn("solo", memory(back), ferry.Concat(lists...).Pick(order))
	var stored []byte
	for _, backing := range backings {
		stored = append(stored, must(io.ReadAll(io.NewSectionReader(backing, 0, block*blocks)))...)
	}
	if !bytes.Equal(stored, content) || !bytes.Equal(back, content) {
		t.Error("a piece has reached the wrong store")
	}
}

// A counter inherits Capabilities, whose Self is the Batcher.
type counter struct {
	*Batcher
	reads int
}

func (c *counter) ReadAt(p []byte, off int64) (int, error) {
	c.reads++
	return c.Batcher.ReadAt(p, off)
}

func TestAWrapperIsNotBypassed(t *testing.T) {
	agent := must(ferry.NewAgent("wrapper", ferry.Config{}))
	defer agent.Close()
	inner, _ := newBatcher(t, []byte("abc"))
	wrapper := &counter{Batcher: inner.(*Batcher)}
	err := agent.Copy(t.Context(), must(agent.Alloc(3)).All(), must(agent.Attach(wrapper)).All(), ferry.CopyOptions{})
	if err != nil || wrapper.reads != 1 {
		t.Errorf("ReadAt was called %d times, and the copy returned %v", wrapper.reads, err)
	}
}
