// Package cudatest gives tests a CUDA driver: a strict fake, or the machine's own if FERRY_TEST_GPU is set.
// The fake is in testdata, and is reached through the same binding as a real driver.
package cudatest

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Real says that tests run on the machine's GPUs.
var Real = os.Getenv("FERRY_TEST_GPU") != ""

// A Driver lets a test call CUDA without Ferry, as the rest of a program would.
type Driver struct {
	*cu.Driver
	t testing.TB
}

// Main is leaktest.Main for packages that use a driver.
func Main(m *testing.M) {
	if Real {
		kept := `nvidia|/dev/zero|cuda`
		if leaktest.Foreign != nil {
			kept += "|" + leaktest.Foreign.String()
		}
		leaktest.Foreign = regexp.MustCompile(kept)
		// What a driver opens for a context is then there before any test looks. An error is left to the tests.
		if d, err := loadReal(); err == nil {
			for ordinal := range Must(d.Count()) {
				Must(Must(d.Device(ordinal)).Retain())
			}
		}
	}
	leaktest.Main(m)
}

// Use has the test run on the fake or on a GPU. On the fake, it fails if it breaks a rule of the driver's or
// leaves anything behind. It must not run in parallel with others.
func Use(t testing.TB) Driver {
	t.Helper()
	if !Real {
		return UseFake(t).Driver
	}
	d, err := loadReal()
	Check(t, err)
	return Driver{d, t}
}

var forTests = []string{"cuMemcpy", "cuStreamWaitValue32_v2", "cuCtxGetCurrent", "cuMemCreate", "cuMemGetAllocationGranularity"}

var loadReal = sync.OnceValues(func() (*cu.Driver, error) {
	if _, err := cu.Open(); err != nil {
		return nil, err
	}
	return cu.Load(cu.Library, forTests...)
})

// Name has package cu open another library, until the test ends.
func Name(t testing.TB, library string) {
	old := cu.Library
	cu.Library = library
	t.Cleanup(func() { cu.Library = old })
}

//go:embed testdata
var sources embed.FS

// Library returns the path of the fake. It has the driver's own name, so its directory on LD_LIBRARY_PATH gives
// the fake to any program. It is there under cuFile's name too.
func Library(t testing.TB) string {
	t.Helper()
	path, err := build()
	if errors.Is(err, errors.ErrUnsupported) {
		Lacks(t, "way to build the CUDA fake", err)
	}
	Check(t, err)
	return path
}

// build keeps the fake in the user's cache, for the many processes that tests start.
var build = sync.OnceValues(func() (string, error) {
	cache, cacheErr := os.UserCacheDir()
	_, linuxErr := os.Stat("/proc/self")
	_, ccErr := exec.LookPath("cc")
	if err := errors.Join(cacheErr, linuxErr, ccErr); err != nil {
		return "", errors.Join(errors.ErrUnsupported, err)
	}
	flags := []string{"-O1", "-g", "-Wall", "-shared", "-fPIC", "-pthread"}
	if include := os.Getenv("FERRY_TEST_CUDA_INCLUDE"); include != "" {
		flags = append(flags, "-Werror", "-DHAVE_CUDA_H", "-isystem", include)
	}
	if toolkit := os.Getenv("FERRY_TEST_CUFILE"); toolkit != "" {
		flags = append(flags, "-DHAVE_CUFILE_H", "-isystem", toolkit+"/include")
	}
	digest := sha256.New()
	fmt.Fprintln(digest, flags)
	for _, name := range Must(fs.Glob(sources, "testdata/*")) {
		digest.Write(Must(sources.ReadFile(name)))
	}
	path := filepath.Join(cache, "ferry-ci", fmt.Sprintf("cuda-fake-%.8x", digest.Sum(nil)), "libcuda.so.1")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	return path, compile(path, flags)
})

func compile(path string, flags []string) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	if err := os.CopyFS(work, sources); err != nil {
		return err
	}
	cc := exec.Command("cc", append(flags, "-o", "built", "testdata/fake.c")...)
	cc.Dir = work
	if output, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	if err := os.Symlink(filepath.Base(path), filepath.Join(filepath.Dir(path), "libcufile.so.0")); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Rename(filepath.Join(work, "built"), path)
}
