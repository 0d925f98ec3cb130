package etcdtest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/fault"
)

type member struct {
	name, dir    string
	client, peer string // addresses
	process      *fault.Process
	killed       chan struct{}
}

func (m *member) start(binary string, flags []string) error {
	log, err := os.OpenFile(filepath.Join(m.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	command := exec.Command(binary, flags...)
	command.Dir, command.Stdout, command.Stderr, command.SysProcAttr = m.dir, log, log, dieWithParent()
	command.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH} // and none of the user's ETCD_ settings

	started, killed := make(chan error), make(chan struct{})
	go func() {
		// To the kernel the parent is this thread, so no other goroutine may take it and end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		process, err := fault.Start(command)
		if err == nil {
			m.process, m.killed = process, killed
		}
		started <- err
		if err == nil {
			<-killed
		}
	}()
	return <-started
}

func (m *member) kill() error {
	if m.process == nil {
		return nil
	}
	err := m.process.Kill()
	m.process = nil
	close(m.killed)
	return err
}

func (m *member) logTail() []byte {
	log, _ := os.ReadFile(filepath.Join(m.dir, "log"))
	return log[max(0, len(log)-1500):]
}

// reserve returns an address that stays free while its member is down. The port is below those that the kernel
// hands out, and holding the same UDP port keeps every other cluster off it.
func reserve(t testing.TB) string {
	for range 1000 {
		address := fmt.Sprint("127.0.0.1:", 12000+rand.N(8000))
		udp, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = udp.Close() })
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}
