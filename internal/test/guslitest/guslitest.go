// Package guslitest runs servers on GUSLI's real library, for tests.
package guslitest

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Need skips the test unless FERRY_TEST_GUSLI names a directory with ferry-gusli, and with testdata/server.cpp compiled as
// server. No package has GUSLI's headers or its server library, so CI skips too.
func Need(t testing.TB) {
	t.Helper()
	dir := os.Getenv("FERRY_TEST_GUSLI")
	if dir == "" {
		t.Skip("it needs GUSLI, and FERRY_TEST_GUSLI is not set: see docs/internals/testing.md")
	}
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
}

// Address returns a path for a socket, within a server's limit of 31 bytes.
func Address(t testing.TB) string {
	dir := Must(os.MkdirTemp("/tmp", "gusli")) //nolint:usetesting // its paths are too long
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "socket")
}

// Serve runs a server until the test ends. testdata/server.cpp lists its arguments.
func Serve(t testing.TB, args ...string) *os.Process {
	t.Helper()
	command := exec.Command(filepath.Join(os.Getenv("FERRY_TEST_GUSLI"), "server"), args...)
	command.Dir = t.TempDir()
	Must(command.StdinPipe()) // the server ends if this process does
	output := Must(command.StdoutPipe())
	Check(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill() // the test may have done so
		_ = command.Wait()
	})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() == "listening" {
			return command.Process
		}
	}
	t.Fatal("the server did not start")
	return nil
}

// ServeFile serves a new file that holds content, which is a multiple of 4 KiB.
func ServeFile(t testing.TB, content []byte) (address, path string, server *os.Process) {
	t.Helper()
	address, path = Address(t), TempFile(t, "device", content)
	return address, path, Serve(t, "file", address, path)
}
