package gds_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/driver/cufile"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/gds"
)

const (
	page   = 4096
	submit = "cuFileBatchIOSubmit"

	// These are for the fake's Fail. The last three are the statuses of a "cuFileEntry".
	internalError                          = cu.Result(cufile.InternalError)
	entryShort, entryTimedOut, entryFailed = 0x10, 0x20, 0x40
)

// On a GPU, FERRY_TEST_CUFILE_COMPAT has copies go through cuFile though it is in compatibility mode.
func TestMain(m *testing.M) {
	cufile.AcceptCompatibilityMode = cudatest.Real && os.Getenv("FERRY_TEST_CUFILE_COMPAT") != ""
	if cudatest.Real {
		leaktest.Foreign = regexp.MustCompile(`cufile|aio|io_uring|infiniband`)
	}
	cudatest.Main(m)
}

// A fixture is an agent that copies for a test.
type fixture struct {
	*ferry.Agent
	t      testing.TB
	driver cudatest.Driver
}

// newFixture skips the test on a GPU that has no GPUDirect Storage to the temporary directory.
func newFixture(t testing.TB, driver cudatest.Driver) fixture {
	s := fixture{conformance.NewAgent(t, "agent", ferry.Config{}), t, driver.For(t)}
	if cudatest.Real && !cufile.AcceptCompatibilityMode {
		m := s.tensor(0, make([]byte, page))
		why := s.copy(m.All(), s.file(Noise(1, page), file.Options{}).All()).Fallback()
		WantBytes(t, m.content(), Noise(1, page))
		if why != nil {
			t.Skip(why)
		}
	}
	return s
}

// A tensor is the program's own device memory, and its region.
type tensor struct {
	*ferry.Region
	cudatest.Tensor
	memory *cuda.Memory
}

// tensor starts on a page.
func (s fixture) tensor(device int, content []byte) tensor {
	whole := s.driver.GPU(device).Tensor(make([]byte, len(content)+page))
	own := whole.At(int(-whole.Start % page))
	Must(own.WriteAt(content, 0))
	return s.wrap(own, len(content))
}

func (s fixture) wrap(own cudatest.Tensor, size int) tensor {
	memory := Must(cuda.Wrap(uintptr(own.Start), int64(size)))
	return tensor{Closing(s.t, Must(s.Attach(memory))), own, memory}
}

func (m tensor) content() []byte { return m.Read(0, int(m.Size())) }

// A stored is a file, and its region.
type stored struct {
	*ferry.Region
	store *gds.File
	path  string
}

func (s fixture) file(content []byte, options file.Options) stored {
	return s.open(TempFile(s.t, "stored", content), options)
}

func (s fixture) open(path string, options file.Options) stored {
	store := gds.New(Must(file.Open(path, options)))
	return stored{Closing(s.t, Must(s.Attach(store))), store, path}
}

func (f stored) content() []byte { return Must(os.ReadFile(f.path)) }

func (s fixture) start(dst, src ferry.List) *ferry.Request {
	request := Must(s.Prepare(dst, src))
	Check(s.t, request.Start(Context(s.t), ferry.CopyOptions{}))
	return request
}

func (s fixture) copy(dst, src ferry.List) *ferry.Request {
	s.t.Helper()
	request := s.start(dst, src)
	Check(s.t, request.Wait())
	return request
}

func wantDirect(t testing.TB, r *ferry.Request) {
	t.Helper()
	if r.Fallback() != nil || r.Stats().Path != "gds" {
		t.Fatalf("the path is %q: %v", r.Stats().Path, r.Fallback())
	}
}

func wantStaged(t testing.TB, r *ferry.Request, phrase string) {
	t.Helper()
	if why := r.Fallback(); why == nil || !strings.Contains(why.Error(), phrase) || r.Stats().Path != "file" {
		t.Fatalf("the path is %q: %v; want file, for %q", r.Stats().Path, why, phrase)
	}
}

func wantFallback(t testing.TB, f stored, phrase string) {
	t.Helper()
	if why := f.store.Fallback(); why == nil || !strings.Contains(why.Error(), phrase) {
		t.Fatalf("the file's fallback is %v, want %q", why, phrase)
	}
}
