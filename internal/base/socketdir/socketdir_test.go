package socketdir

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestOpenRemovesOnlyFerrysDeadSockets(t *testing.T) {
	dir, id := Must(Open(ShortTempDir(t))), rand.Text()
	live := Must(dir.Listen(id))
	at := func(name string) string { return filepath.Join(string(dir), name) }
	dead, foreign, file := at(prefix+rand.Text()), at("other.sock"), at(prefix+rand.Text())
	for _, path := range []string{dead, foreign} {
		socket := Must(net.Listen("unix", path)).(*net.UnixListener)
		socket.SetUnlinkOnClose(false)
		Check(t, socket.Close())
	}
	Check(t, os.WriteFile(file, nil, 0o600))

	Must(Open(string(dir)))
	WantError(t, ErrOf(os.Stat(dead)), os.ErrNotExist)
	Check(t, errors.Join(ErrOf(os.Stat(foreign)), ErrOf(os.Stat(file)), Must(dir.Dial(t.Context(), id)).Close()))
	if mode := Must(os.Stat(at(prefix + id))).Mode().Perm(); mode != 0o666 {
		t.Errorf("another container's user cannot call a socket with mode %v", mode)
	}
	Check(t, live.Close())
	WantError(t, ErrOf(dir.Dial(t.Context(), id)), os.ErrNotExist)
}

func TestTheLongestPathWorksAndALongerOneIsRefused(t *testing.T) {
	path := ShortTempDir(t) + "/"
	path += strings.Repeat("d", 70-len(path))
	Check(t, os.Mkdir(path, 0o700))
	dir, id := Must(Open(path)), rand.Text()
	socket := Must(dir.Listen(id))
	Check(t, errors.Join(Must(dir.Dial(t.Context(), id)).Close(), socket.Close()))
	WantError(t, ErrOf(Open(path+"d")), errs.ErrLimit, "71 bytes")
}
