package testkit

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
)

// ShortTempDir is t.TempDir without the test's name, which would not fit in a socket's address.
func ShortTempDir(t testing.TB) string {
	dir := Must(os.MkdirTemp("/tmp", "ferry")) //nolint:usetesting // see above
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return dir
}

// TempFile returns the path of a new file, in a directory of its own.
func TempFile[T string | []byte](t testing.TB, name string, content T) string {
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// FreeAddress returns a port of loopback that nobody listens at.
func FreeAddress(t testing.TB) *net.TCPAddr {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	Check(t, listener.Close())
	return listener.Addr().(*net.TCPAddr)
}

// SilentAddress returns the host:port of a listener that never answers.
func SilentAddress(t testing.TB) string {
	return Closing(t, Must(net.Listen("tcp", "127.0.0.1:0"))).Addr().String()
}

// Closing returns its argument, which it closes when the test ends.
func Closing[T io.Closer](t testing.TB, closer T) T {
	t.Cleanup(func() { Check(t, closer.Close()) })
	return closer
}
