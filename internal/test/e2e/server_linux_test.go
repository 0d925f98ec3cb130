package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	// serverVariable makes the test binary an agent that only reports what it holds, or with "echo" a plain TCP echo.
	serverVariable = "FERRY_TEST_HUB"
	// serverDescriptorsVariable is the server's hard limit of descriptors.
	serverDescriptorsVariable = "FERRY_TEST_HUB_DESCRIPTORS"
	// serverCgroupVariable is the directory of a control group for the server to join, such as one with a CPU quota.
	serverCgroupVariable = "FERRY_TEST_HUB_CGROUP"
)

func serverConfig(path string) ferry.Config {
	config := tcpOnly()
	switch path {
	case "shm":
		config.Transports = nil
	case "tls":
		config.Encryption = ferry.EncryptionOn
	}
	return config
}

type footprint struct{ kibibytes, descriptors, microseconds float64 }

func init() {
	path := os.Getenv(serverVariable)
	if path == "" {
		return
	}
	if group := os.Getenv(serverCgroupVariable); group != "" {
		Must(0, os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0))
	}
	if limit, err := strconv.ParseUint(os.Getenv(serverDescriptorsVariable), 10, 64); err == nil {
		Must(0, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}))
	}
	if path == "echo" {
		listener := Must(net.Listen("tcp", "127.0.0.1:0"))
		go echo(listener)
		fmt.Println(listener.Addr())
	} else {
		agent := Must(ferry.NewAgent("server", serverConfig(path)))
		Must(agent.Share(Must(agent.Register(Filled(1, 4<<20))).All(), ferry.ShareOptions{Name: "pool", Access: ferry.Read | ferry.Write}))
		fmt.Println(agent.Ticket())
	}
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		if commands.Text() == "collect" {
			debug.FreeOSMemory() // twice, for the pools
			debug.FreeOSMemory()
		}
		var usage unix.Rusage
		_, resident, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/status"))), "VmRSS:")
		Must(0, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		fmt.Println(strings.Fields(resident)[0], len(Must(os.ReadDir("/proc/self/fd"))), (usage.Utime.Nano()+usage.Stime.Nano())/1000)
	}
	os.Exit(0)
}

func echo(listener net.Listener) {
	conn, word := Must(listener.Accept()), make([]byte, 8)
	for ErrOf(io.ReadFull(conn, word)) == nil {
		Must(conn.Write(word))
	}
}

type server struct {
	t        testing.TB
	ticket   string // or an echo's address
	process  *exec.Cmd
	commands io.WriteCloser
	replies  *bufio.Reader
}

func startServer(t testing.TB, path string, env ...string) *server {
	h := &server{t: t, process: exec.CommandContext(t.Context(), os.Args[0])}
	h.process.Env, h.process.Stderr = append(append(os.Environ(), env...), serverVariable+"="+path, RaceOptions()), os.Stderr
	h.commands, h.replies = Must(h.process.StdinPipe()), bufio.NewReader(Must(h.process.StdoutPipe()))
	Check(t, h.process.Start())
	h.ticket = strings.TrimSpace(Must(h.replies.ReadString('\n')))
	return h
}

func (h *server) ask(order string) (f footprint) {
	Must(fmt.Fprintln(h.commands, order))
	Must(fmt.Fscanln(h.replies, &f.kibibytes, &f.descriptors, &f.microseconds))
	return f
}

func (h *server) stop() {
	Check(h.t, h.commands.Close())
	Check(h.t, h.process.Wait())
}
