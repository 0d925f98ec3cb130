package file_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/file"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var ways = map[string]file.Options{
	"ring":           {Write: true},
	"threads":        {Write: true, NoIOUring: true},
	"direct":         {Write: true, Direct: true},
	"direct_threads": {Write: true, Direct: true, NoIOUring: true},
}

func inEveryWay(t *testing.T, test func(*testing.T, file.Options)) {
	for name, opts := range ways {
		t.Run(name, func(t *testing.T) { test(t, opts) })
	}
}

func fileOf(t testing.TB, content []byte) string { return TempFile(t, "store", content) }

// A fixture is an agent that copies for a test.
type fixture struct {
	*ferry.Agent
	t testing.TB
}

func newFixture(t testing.TB) fixture {
	return fixture{conformance.NewAgent(t, "agent", ferry.Config{}), t}
}

func (b fixture) open(path string, opts file.Options) *ferry.Region {
	return Must(b.Attach(Must(file.Open(path, opts))))
}

func (b fixture) memory(content []byte) *ferry.Region {
	r := Must(b.Alloc(int64(len(content))))
	copy(r.Bytes(), content)
	return r
}

func (b fixture) copy(dst, src ferry.List) error {
	return b.Copy(Context(b.t), dst, src, ferry.CopyOptions{})
}

func TestConformance(t *testing.T) {
	for name, transport := range map[string]ferry.Transport{"ring": {}, "threads": ferry.TCP(), "direct": {}} {
		t.Run(name, func(t *testing.T) {
			if !Aside(t) {
				return
			}
			conformance.Run(t, conformance.Harness{
				Config: func() (config ferry.Config) {
					if transport != (ferry.Transport{}) {
						config.Transports = []ferry.Transport{transport}
					}
					return config
				},
				NewRegion: conformance.InFiles(func(path string) ferry.Store { return Must(file.Open(path, ways[name])) }),
			})
		})
	}
}

func TestTheStoreContract(t *testing.T) {
	if !Aside(t) {
		return
	}
	inEveryWay(t, func(t *testing.T, opts file.Options) {
		conformance.StoreHarness{New: func(t testing.TB, content []byte) (ferry.Store, conformance.Backing) {
			path := TempFile(t, "store", content)
			return Must(file.Open(path, opts)), Closing(t, Must(os.OpenFile(path, os.O_RDWR, 0)))
		}}.CheckRules(t)
	})
}

// Address, offset and length are each aligned, nearly so or anything, and the file grows on the way.
func TestAnyAlignmentMovesExactlyItsBytes(t *testing.T) {
	if !Aside(t) {
		return
	}
	inEveryWay(t, func(t *testing.T, opts file.Options) {
		const extent = 6 << 20
		b, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
		near := func(pages int) int64 {
			return int64(random.IntN(pages)*4096 + []int{0, 0, 0, 1, 512, 4095, random.IntN(4096)}[random.IntN(7)])
		}
		model := Noise(1, 5000)
		path := fileOf(t, model)
		opts.Size = extent
		stored, memory := b.open(path, opts), b.memory(Noise(2, extent))
		wantMemory := Noise(2, extent)
		for round := range 120 {
			var inFile, inMemory []ferry.List
			writes := round%2 == 0
			off, address, most := near(round+1), near(3), []int{2, 2, 40, 700}[random.IntN(4)]
			for range 1 + random.IntN(6) {
				n := near(most)
				if max(off, address)+n > extent || (!writes && off+n > int64(len(model))) {
					break
				}
				inFile, inMemory = append(inFile, stored.Range(off, n)), append(inMemory, memory.Range(address, n))
				if !writes {
					copy(wantMemory[address:], model[off:off+n])
				} else if n > 0 {
					model = append(model, make([]byte, max(int(off+n)-len(model), 0))...)
					copy(model[off:], wantMemory[address:address+n])
				}
				off, address = off+n+near(2)*random.Int64N(2), address+n+near(2)
			}
			dst, src := ferry.Concat(inMemory...), ferry.Concat(inFile...)
			if writes {
				dst, src = src, dst
			}
			Check(t, b.copy(dst, src))
			WantBytes(t, memory.Bytes(), wantMemory)
			if round%10 == 0 { // between these, reads meet what direct writes left, and not a fresh cache
				WantBytes(t, Must(os.ReadFile(path)), model)
			}
		}
		WantBytes(t, Must(os.ReadFile(path)), model)
	})
}

func TestNeighboursInOnePageKeepEachOthersBytes(t *testing.T) {
	const writers, piece, pieces = 4, 9001, 40
	b, content := newFixture(t), Noise(1, writers*piece*pieces)
	path, memory := filepath.Join(t.TempDir(), "new"), b.memory(content)
	var all sync.WaitGroup
	for writer := range int64(writers) {
		stored := b.open(path, file.Options{Create: true, Direct: true, Size: memory.Size()})
		own := func(r *ferry.Region) ferry.List { return r.Strided(writer*piece, piece, writers*piece, pieces) }
		all.Go(func() {
			if err := b.copy(own(stored), own(memory)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	WantBytes(t, Must(os.ReadFile(path)), content)
}

func TestAFileGrowsIntoItsExtentAndIsNeverCut(t *testing.T) {
	inEveryWay(t, func(t *testing.T, opts file.Options) {
		b, path := newFixture(t), fileOf(t, []byte("kept"))
		opts.Create, opts.Size = true, 1<<40
		f := Must(file.Open(path, opts))
		stored, memory := Must(b.Attach(f)), b.memory([]byte("new bytes"))
		WantError(t, b.copy(memory.All(), stored.Range(0, 9)), ferry.ErrRange, fmt.Sprintf("%q", path), "no bytes from offset 4")
		copy(memory.Bytes(), "new bytes")

		request := Must(b.Prepare(stored.Range(6, 9), memory.All()))
		Check(t, errors.Join(request.Start(Context(t), ferry.CopyOptions{}), request.Wait(), f.Sync()))
		if stats := request.Stats(); stats.Path != "file" || stats.Bytes != 9 {
			t.Errorf("got %+v", stats)
		}
		WantBytes(t, Must(os.ReadFile(path)), []byte("kept\x00\x00new bytes"))

		Check(t, errors.Join(stored.Close(), f.Close()))
		WantError(t, f.Sync(), ferry.ErrClosed)
		WantError(t, ErrOf(f.ReadAt(make([]byte, 1), 0)), ferry.ErrClosed)
	})
}

func TestATruncatedFileIsAnErrorThatSaysSo(t *testing.T) {
	inEveryWay(t, func(t *testing.T, opts file.Options) {
		const size = 3 << 20
		b, path := newFixture(t), fileOf(t, Noise(1, size))
		stored, memory := b.open(path, opts), b.memory(make([]byte, size))
		for _, length := range []int64{size - 1, 2 << 20, 100, 0} {
			Check(t, os.Truncate(path, length))
			WantError(t, b.copy(memory.All(), stored.All()), ferry.ErrRange, "truncated", path)
		}
	})
}

func TestAFileIsAReaderAtAndAWriterAt(t *testing.T) {
	inEveryWay(t, func(t *testing.T, opts file.Options) {
		content := Noise(1, 700)
		f := Must(file.Open(fileOf(t, nil), opts))
		defer func() { Check(t, f.Close()) }()
		Must(f.WriteAt(content, 0))
		Check(t, iotest.TestReader(io.NewSectionReader(f, 0, 700), content))
		long := make([]byte, 2<<20)
		if n, err := f.ReadAt(long, 13); n != 687 || !errors.Is(err, io.EOF) {
			t.Fatalf("got %d and %v", n, err)
		}
		WantBytes(t, long[:688], append(content[13:], 0))
		WantError(t, ErrOf(f.WriteAt(content, -1)), ferry.ErrRange)
	})
}

func TestAnOpenFileIsTheCallersToClose(t *testing.T) {
	inEveryWay(t, func(t *testing.T, opts file.Options) {
		b, path := newFixture(t), fileOf(t, Noise(1, 9000))
		theirs := Must(os.OpenFile(path, os.O_RDWR, 0))
		Must(theirs.Seek(7, io.SeekStart))
		stored := Must(b.Attach(Must(file.New(theirs, opts))))
		Check(t, b.copy(stored.Range(100, 8500), b.memory(Noise(2, 8500)).All()))
		if at := Must(theirs.Seek(0, io.SeekCurrent)); at != 7 {
			t.Errorf("the offset has moved to %d", at)
		}
		Check(t, errors.Join(theirs.Close(), os.Remove(path)))

		memory := b.memory(make([]byte, 9000))
		Check(t, b.copy(memory.All(), stored.All()))
		WantBytes(t, memory.Bytes(), slices.Replace(Noise(1, 9000), 100, 8600, Noise(2, 8500)...))
		WantError(t, ErrOf(file.New(theirs, opts)), nil, "closed")
	})
}

func TestWhatCannotBeAStoreIsRefusedWithTheReason(t *testing.T) {
	leaktest.During(t)
	b, dir, path := newFixture(t), t.TempDir(), fileOf(t, []byte("kept"))
	fifo, missing := filepath.Join(dir, "fifo"), filepath.Join(dir, "no\x1b[2J")
	Check(t, unix.Mkfifo(fifo, 0o600))
	opened := func(flags int, opts file.Options) (*file.File, error) {
		f := Must(os.OpenFile(path, flags, 0))
		defer func() { Check(t, f.Close()) }()
		return file.New(f, opts)
	}
	write := file.Options{Write: true}

	WantError(t, ErrOf(file.Open(missing, write)), ferry.ErrNotFound, "no such file")
	WantError(t, ErrOf(file.Open(missing, write)), fs.ErrNotExist)
	WantPlainText(t, ErrOf(file.Open(missing, write)))
	WantError(t, ErrOf(file.Open(missing, file.Options{Create: true, Size: -1})), ferry.ErrRange)
	WantError(t, ErrOf(os.Stat(missing)), fs.ErrNotExist)
	WantError(t, ErrOf(file.Open(dir, file.Options{})), unix.EISDIR)
	WantError(t, ErrOf(file.Open(fifo, file.Options{})), nil, "neither a regular file nor a block device")
	WantError(t, ErrOf(file.New(nil, write)), nil, "nil")
	WantError(t, ErrOf(opened(os.O_RDONLY, write)), ferry.ErrDenied, "only for reading")
	WantError(t, ErrOf(opened(os.O_RDWR|os.O_APPEND, write)), ferry.ErrDenied, "appending")

	memory, readOnly := b.memory([]byte("lost")), Must(file.Open(path, file.Options{}))
	WantError(t, b.copy(Must(b.Attach(readOnly)).All(), memory.All()), ferry.ErrDenied)
	WantError(t, ErrOf(readOnly.WriteAt([]byte("lost"), 0)), ferry.ErrDenied, "Options.Write")
	WantError(t, b.copy(memory.All(), Must(b.Attach(Must(opened(os.O_WRONLY, write)))).All()), ferry.ErrDenied, "only for writing")
	WantBytes(t, Must(os.ReadFile(path)), []byte("kept"))
}

type upperCasing struct{ *file.File }

func (s upperCasing) ReadAt(p []byte, off int64) (int, error) {
	n, err := s.File.ReadAt(p, off)
	return copy(p, bytes.ToUpper(p[:n])), err
}

func TestAUsersTypeThatEmbedsAFileKeepsItsOwnMethods(t *testing.T) {
	b := newFixture(t)
	stored, memory := Must(b.Attach(upperCasing{Must(file.Open(fileOf(t, []byte("text")), file.Options{}))})), b.memory(make([]byte, 4))
	Check(t, b.copy(memory.All(), stored.All()))
	WantBytes(t, memory.Bytes(), []byte("TEXT"))
}

func TestSizesOfManyFiles(t *testing.T) {
	dir := t.TempDir()
	var paths []string
	var want []int64
	for i := range 100 {
		paths, want = append(paths, filepath.Join(dir, fmt.Sprint(i))), append(want, file.Missing)
		if i%3 != 1 {
			Check(t, os.WriteFile(paths[i], make([]byte, i), 0o600))
			want[i] = int64(i)
		}
	}
	paths, want = append(paths, filepath.Join(paths[0], "below a file")), append(want, file.Missing)
	if got := Must(file.Sizes(Context(t), paths)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := Must(file.Sizes(Context(t), nil)); len(got) != 0 {
		t.Errorf("got %v", got)
	}
	WantError(t, ErrOf(file.Sizes(Context(t), []string{paths[0], dir})), unix.EISDIR, dir)
	WantError(t, ErrOf(file.Sizes(Cancelled(), paths)), Cancelled().Err())
}

// BenchmarkOpenAndClose compares a store with an os.File, and Sizes with os.Stat.
func BenchmarkOpenAndClose(b *testing.B) {
	agent, path := newFixture(b), fileOf(b, make([]byte, 4096))
	paths := slices.Repeat([]string{path}, 1000)
	for _, c := range []struct {
		name string
		once func() error
	}{
		{"os.Open", func() error { return Must(os.Open(path)).Close() }},
		{"region", func() error { return agent.open(path, file.Options{}).Close() }},
		{"direct_region", func() error { return agent.open(path, file.Options{Direct: true}).Close() }},
		{"1000_os.Stat", func() error {
			for _, path := range paths {
				Must(os.Stat(path))
			}
			return nil
		}},
		{"1000_Sizes", func() error { return ErrOf(file.Sizes(b.Context(), paths)) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				Check(b, c.once())
			}
		})
	}
}

// A counted file keeps the fast path, by wrapping the file's batcher.
type counted struct {
	*file.File
	pieces atomic.Int32
}

func (c *counted) Capabilities() store.Capabilities {
	capabilities := c.File.Capabilities()
	capabilities.Self, capabilities.Batcher = c, c
	return capabilities
}

func (c *counted) Move(write bool, pieces []store.Piece) error {
	c.pieces.Add(int32(len(pieces)))
	return c.File.Capabilities().Batcher.Move(write, pieces)
}

func TestAWrappedBatcherGetsOnlyItsOwnFilesPieces(t *testing.T) {
	agent := conformance.NewAgent(t, "agent", ferry.Config{})
	var wrappers []*counted
	var lists []ferry.List
	for _, content := range []string{"one", "two"} {
		path := filepath.Join(t.TempDir(), content)
		Check(t, os.WriteFile(path, []byte(content), 0o600))
		wrapper := &counted{File: Must(file.Open(path, file.Options{}))}
		wrappers, lists = append(wrappers, wrapper), append(lists, Must(agent.Attach(wrapper)).All())
	}
	got := Must(agent.Alloc(6))
	Check(t, agent.Copy(Context(t), got.All(), ferry.Concat(lists...), ferry.CopyOptions{}))
	WantBytes(t, got.Bytes(), []byte("onetwo"))
	if one, two := wrappers[0].pieces.Load(), wrappers[1].pieces.Load(); one != 1 || two != 1 {
		t.Fatalf("the wrappers moved %d and %d pieces", one, two)
	}
}
