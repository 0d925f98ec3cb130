// Package leaktest fails a package's tests if they leave goroutines, descriptors or rings behind.
package leaktest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// Main runs the tests, checks for leaks and exits. Call it from TestMain.
func Main(m *testing.M) {
	inherited := kernelObjects()
	code := m.Run()
	if code == 0 {
		err := goleak.Find()
		for object := range kernelObjects() {
			if !inherited[object] {
				err = errors.Join(err, fmt.Errorf("leaked %s", object))
			}
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// kernelObjects lists this process's sockets and memfds, open or mapped. It needs /proc, and finds
// nothing without it.
func kernelObjects() map[string]bool {
	objects := make(map[string]bool)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") || strings.HasPrefix(target, "/memfd:") {
			objects["descriptor "+target] = true
		}
	}
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "/memfd:") {
			objects["mapping "+strings.TrimSpace(line)] = true
		}
	}
	return objects
}
