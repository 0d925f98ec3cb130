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
	// hubVariable makes the test binary an agent that only reports what it holds, or with "echo" a plain TCP echo.
	hubVariable = "FERRY_TEST_HUB"
	// hubDescriptorsVariable is the hub's hard limit of descriptors.
	hubDescriptorsVariable = "FERRY_TEST_HUB_DESCRIPTORS"
	// hubCgroupVariable is the directory of a control group for the hub to join, such as one with a CPU quota.
	hubCgroupVariable = "FERRY_TEST_HUB_CGROUP"
)

func hubConfig(path string) ferry.Config {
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
	path := os.Getenv(hubVariable)
	if path == "" {
		return
	}
	if group := os.Getenv(hubCgroupVariable); group != "" {
		Must(0, os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0))
	}
	if limit, err := strconv.ParseUint(os.Getenv(hubDescriptorsVariable), 10, 64); err == nil {
		Must(0, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}))
	}
	if path == "echo" {
		listener := Must(net.Listen("tcp", "127.0.0.1:0"))
		go echo(listener)
		fmt.Println(listener.Addr())
	} else {
		agent := Must(ferry.NewAgent("hub", hubConfig(path)))
		Must(agent.Share(Must(agent.Register(Filled(1, 4<<20))).All(), ferry.ShareOptions{Name: "pool", Access: ferry.Read | ferry.Write}))
		fmt.Println(agent.Ticket())
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		if orders.Text() == "collect" {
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

type hub struct {
	t       testing.TB
	ticket  string // or an echo's address
	process *exec.Cmd
	orders  io.WriteCloser
	replies *bufio.Reader
}

func startHub(t testing.TB, path string, env ...string) *hub {
	h := &hub{t: t, process: exec.CommandContext(t.Context(), os.Args[0])}
	h.process.Env, h.process.Stderr = append(append(os.Environ(), env...), hubVariable+"="+path, RaceOptions()), os.Stderr
	h.orders, h.replies = Must(h.process.StdinPipe()), bufio.NewReader(Must(h.process.StdoutPipe()))
	Check(t, h.process.Start())
	h.ticket = strings.TrimSpace(Must(h.replies.ReadString('\n')))
	return h
}

func (h *hub) ask(order string) (f footprint) {
	Must(fmt.Fprintln(h.orders, order))
	Must(fmt.Fscanln(h.replies, &f.kibibytes, &f.descriptors, &f.microseconds))
	return f
}

func (h *hub) stop() {
	Check(h.t, h.orders.Close())
	Check(h.t, h.process.Wait())
}
