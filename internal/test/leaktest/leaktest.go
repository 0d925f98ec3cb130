// Package leaktest finds goroutines, descriptors and mappings that have been left behind.
package leaktest

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
)

// gracePeriod is how long something may take to go away, once it has been told to.
const gracePeriod = 10 * time.Second

// Main runs a package's tests, checks for leaks and exits. Call it from TestMain.
func Main(m *testing.M) {
	before := Take()
	code := m.Run()
	// A fuzzing worker keeps the mapping that its inputs come through, and nobody reads its result.
	if code == 0 && flag.Lookup("test.fuzzworker").Value.String() != "true" {
		if err := before.Await(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// During fails a test that leaks, after the clean-ups that it registers later. The test must not run in
// parallel with others.
func During(t testing.TB) {
	before := Take()
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		if err := before.Await(); err != nil {
			t.Error(err)
		}
	})
}

// A Snapshot is what the process held at one moment. Descriptors and shared mappings are read from
// /proc, so without it they go unseen.
type Snapshot struct {
	goroutines goleak.Option
	objects    map[string]bool
	allocated  int64
}

// Take returns what the process holds now.
func Take() Snapshot { return Snapshot{goleak.IgnoreCurrent(), kernelObjects(), hostmem.Allocated()} }

// Leaks names what the process holds now and did not then, with the stack of each goroutine.
func (s Snapshot) Leaks() error {
	err := goleak.Find(s.goroutines)
	for object := range kernelObjects() {
		if !s.objects[object] {
			err = errors.Join(err, fmt.Errorf("leaked %s", object))
		}
	}
	if extra := hostmem.Allocated() - s.allocated; extra > 0 {
		err = errors.Join(err, fmt.Errorf("leaked %d bytes of memory off the heap", extra))
	}
	return err
}

// Await is Leaks, once what is on its way out has had time to go.
func (s Snapshot) Await() error {
	for deadline := time.Now().Add(gracePeriod); ; time.Sleep(time.Millisecond) {
		if err := s.Leaks(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func kernelObjects() map[string]bool {
	objects := make(map[string]bool)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range descriptors {
		if target, err := os.Readlink(path); err == nil && !belongsToGo(target) {
			objects["descriptor "+filepath.Base(path)+" of "+target] = true
		}
	}
	mappings, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(mappings)) {
		if fields := strings.Fields(line); strings.HasSuffix(fields[1], "s") {
			objects["mapping "+strings.Join(fields, " ")] = true
		}
	}
	if Foreign != nil {
		maps.DeleteFunc(objects, func(object string, _ bool) bool { return Foreign.MatchString(object) })
	}
	return objects
}

// Foreign matches the descriptors and mappings that a hardware driver keeps for itself. Set it before [Main].
var Foreign *regexp.Regexp

// belongsToGo recognises the poller, which is made on first use, and the test log.
func belongsToGo(target string) bool {
	return target == "anon_inode:[eventpoll]" || target == "anon_inode:[eventfd]" || filepath.Base(target) == "testlog.txt"
}
