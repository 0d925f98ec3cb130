package leaktest

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { Main(m) }

func TestEveryKindOfLeakIsNamed(t *testing.T) {
	before := Take()
	release := make(chan struct{})
	go func() { <-release }()
	socket, file := Must(net.Listen("tcp", "127.0.0.1:0")), Must(os.Open("leaktest.go"))
	shared := Must(unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_ANON))
	private := Must(hostmem.Alloc(12345))
	WantError(t, before.Leaks(), nil, "TestEveryKindOfLeakIsNamed.func1", "socket:", "leaktest.go", "mapping", "12345 bytes")

	close(release)
	for _, err := range []error{socket.Close(), file.Close(), unix.Munmap(shared), hostmem.Free(private), before.Await()} {
		Check(t, err)
	}
}

func TestEveryPackageWithTestsChecksForLeaks(t *testing.T) {
	checks, callsMain := make(map[string]bool), regexp.MustCompile(`(leaktest|cudatest)\.Main\(m\)`) // the second ends in the first
	Check(t, filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if dir := filepath.Dir(path); strings.HasSuffix(path, "_test.go") && filepath.Base(dir) != "leaktest" && !strings.Contains(dir, "/testdata/") {
			checks[dir] = checks[dir] || callsMain.Match(Must(os.ReadFile(path)))
		}
		return err
	}))
	if !checks["../../.."] {
		t.Fatal("the root package was not found")
	}
	for dir, checked := range checks {
		if !checked {
			t.Errorf("the TestMain of %s does not call leaktest.Main", dir)
		}
	}
}
