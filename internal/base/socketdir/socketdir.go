// Package socketdir keeps Unix sockets in a directory that containers share. Unlike a port or an
// abstract socket, such a socket can be reached from another network namespace.
package socketdir

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// MaxPath is what fits in a socket's address on every system.
const MaxPath = 103

const (
	prefix = "ferry-"
	maxID  = 26
	maxDir = MaxPath - len("/"+prefix) - maxID
)

// An ID is 16 bytes in base32, as from [rand.Text]. A peer may choose it, so it must not be a path.
var validID = regexp.MustCompile(`^[A-Z2-7]{26}$`)

// A Dir is the absolute path of the directory, which may differ in each container.
type Dir string

// Open checks the directory, and removes the sockets that killed processes have left in it.
func Open(path string) (Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if len(path) > maxDir {
		return "", errs.New(errs.ErrLimit, "a path of %d bytes is longer than the %d that leave room for a socket's name", len(path), maxDir)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if name := entry.Name(); len(name) == len(prefix)+maxID && name[:len(prefix)] == prefix {
			RemoveIfDead(filepath.Join(path, name))
		}
	}
	return Dir(path), nil
}

// RemoveIfDead removes a socket that nobody listens at. It dials with the wrong type of socket, which a live listener
// never sees.
func RemoveIfDead(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return
	}
	conn, err := clofork.Dialer{}.DialContext(context.Background(), "unixgram", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // it may be another user's
	}
}

func (d Dir) path(id string) (string, error) {
	if !validID.MatchString(id) {
		return "", errs.New(errs.ErrProtocol, "%.64q is not the ID of a socket", id)
	}
	return filepath.Join(string(d), prefix+id), nil
}

// Listen makes a socket that any user who can reach the directory may call. Closing it removes it.
func (d Dir) Listen(id string) (net.Listener, error) {
	path, err := d.path(id)
	if err != nil {
		return nil, err
	}
	// It gets its name only once it listens, so that Open never takes it for dead.
	temporary := filepath.Join(string(d), "."+rand.Text())
	socket, err := clofork.Listen(net.ListenConfig{}, "unix", temporary)
	if err != nil {
		_ = os.Remove(temporary) // it exists if only the last step failed
		return nil, err
	}
	err = os.Chmod(temporary, 0o666)
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return listener{socket, path}, nil
}

type listener struct {
	net.Listener
	path string
}

func (l listener) Close() error {
	_ = os.Remove(l.path) // gone already, if this is a second Close
	return l.Listener.Close()
}

// Lacks reports whether the directory surely has no socket with the given ID.
func (d Dir) Lacks(id string) bool {
	path, err := d.path(id)
	if err == nil {
		_, err = os.Lstat(path)
	}
	return errors.Is(err, os.ErrNotExist)
}

// Dial calls the socket with the given ID.
func (d Dir) Dial(ctx context.Context, id string) (net.Conn, error) {
	path, err := d.path(id)
	if err != nil {
		return nil, err
	}
	return clofork.Dialer{}.DialContext(ctx, "unix", path)
}
