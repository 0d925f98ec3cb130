package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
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

// BenchmarkIdlePeers reports what each of 200 peers costs a process: once connected, with no garbage collection
// forced, and again after each has moved 4 MiB both ways, gone idle and been collected.
func BenchmarkIdlePeers(b *testing.B) {
	peers, idle := 200, 10*time.Second
	if testing.Short() {
		peers, idle = 4, time.Millisecond
	}
	for _, path := range []string{"shm", "tcp", "tls"} {
		b.Run(path, func(b *testing.B) {
			for b.Loop() {
				measureIdlePeers(b, path, peers, idle)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func measureIdlePeers(b *testing.B, path string, count int, idle time.Duration) {
	server := startServer(b, path)
	defer server.stop()
	ctx, empty, memory := b.Context(), server.ask("collect"), make([]byte, 4<<20)
	var uses []func()
	for range count {
		agent := Must(ferry.NewAgent("peer", serverConfig(path)))
		defer agent.Close()
		pool, mine := Must(Must(agent.Connect(ctx, server.ticket)).Open(ctx, "pool")).All(), Must(agent.Register(memory)).All()
		uses = append(uses, func() {
			Check(b, agent.Copy(ctx, mine, pool, noOptions))
			Check(b, agent.Copy(ctx, pool, mine, noOptions))
		})
	}
	time.Sleep(idle)
	connected := server.ask("look")
	for _, use := range uses {
		use()
	}
	time.Sleep(idle)
	used := server.ask("collect")
	settled := server.ask("look")
	time.Sleep(idle)
	each := float64(count)
	b.ReportMetric((server.ask("look").microseconds-settled.microseconds)/idle.Seconds()/each, "cpu-us/s/peer")
	b.ReportMetric((connected.kibibytes-empty.kibibytes)/each, "new-KiB/peer")
	b.ReportMetric((used.kibibytes-empty.kibibytes)/each, "used-KiB/peer")
	b.ReportMetric((used.descriptors-empty.descriptors)/each, "fds/peer")
}

// BenchmarkPacedReads gives the share of a core that an owner's process takes to serve reads of 8 bytes, beside a plain
// TCP echo. A read that is late is not made up for.
func BenchmarkPacedReads(b *testing.B) {
	for _, pace := range []struct {
		name   string
		period time.Duration
	}{{"5000", time.Second / 5000}, {"unpaced", 0}} {
		for _, path := range []string{"echo", "shm", "tcp"} {
			b.Run(pace.name+"/"+path, func(b *testing.B) {
				owner := startServer(b, path)
				defer owner.stop()
				read := readerOf(b, owner, path)
				var times []time.Duration
				before := owner.ask("look")
				for due := time.Now(); b.Loop(); due = due.Add(pace.period) {
					if early := time.Until(due); early > 0 {
						// Go's own timers are a millisecond coarse in an idle process.
						_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(early))), nil)
					} else if -early > pace.period {
						due = due.Add(-early)
					}
					start := time.Now()
					read()
					times = append(times, time.Since(start))
				}
				used := owner.ask("look").microseconds - before.microseconds
				slices.Sort(times)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(100*used/1e6/b.Elapsed().Seconds(), "owner-%core")
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "reads/s")
				b.ReportMetric(float64(times[len(times)/2])/1e3, "p50-us")
				b.ReportMetric(float64(times[len(times)-1])/1e3, "max-us")
			})
		}
	}
}

func readerOf(b *testing.B, owner *server, path string) (read func()) {
	word := make([]byte, 8)
	if path == "echo" {
		conn := Closing(b, Must(net.Dial("tcp", owner.ticket)))
		return func() {
			Must(conn.Write(word))
			Must(io.ReadFull(conn, word))
		}
	}
	p := conformance.Connect(b, newAgent(b, "reader", serverConfig(path)), owner.ticket)
	dst, src := p.Local(word).All(), Must(p.Peer.Open(p.Ctx, "pool")).Range(0, 8)
	return func() { Check(b, p.Initiator.Copy(b.Context(), dst, src, noOptions)) }
}

// BenchmarkCrowd has many agents dial one process at the same moment. Each must get in, or be told that the process has
// no descriptors for it. The first two cases need a hard limit of 20,000 descriptors.
func BenchmarkCrowd(b *testing.B) {
	for _, c := range []struct {
		name, path     string
		dialers, least int
		env            []string
	}{
		{"4000 on tcp", "tcp", 4000, 4000, []string{"GOMAXPROCS=2"}},
		{"4000 on shm", "shm", 4000, 4000, []string{"GOMAXPROCS=2"}},
		{"400 on 1024 descriptors", "tcp", 400, 180, []string{"GOMAXPROCS=8", serverDescriptorsVariable + "=1024"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			if testing.Short() {
				c.dialers, c.least = 4, 4
			}
			var sum admissionResult
			for b.Loop() {
				owner := startServer(b, c.path, c.env...)
				got := dialAtOnce(b, owner, serverConfig(c.path), c.dialers)
				if got.admitted < c.least {
					b.Errorf("%d got in, want at least %d", got.admitted, c.least)
				}
				sum.admitted, sum.cpu = sum.admitted+got.admitted, sum.cpu+got.cpu
				sum.lastAdmitted, sum.lastRefused = max(sum.lastAdmitted, got.lastAdmitted), max(sum.lastRefused, got.lastRefused)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(sum.admitted)/float64(b.N), "admitted")
			b.ReportMetric(sum.cpu.Seconds()/float64(b.N), "cpu-s")
			b.ReportMetric(sum.lastAdmitted.Seconds(), "s-to-last-admitted")
			b.ReportMetric(sum.lastRefused.Seconds(), "s-to-last-refused")
		})
	}
}

type admissionResult struct {
	admitted                  int
	lastAdmitted, lastRefused time.Duration
	cpu                       time.Duration // of both processes
}

// dialAtOnce stops the owner afterwards.
func dialAtOnce(b *testing.B, owner *server, config ferry.Config, dialers int) (got admissionResult) {
	defer owner.stop()
	var (
		dials     sync.WaitGroup
		mu        sync.Mutex
		began     time.Time
		start     = make(chan struct{})
		failures  = make(map[string]int)
		addresses = regexp.MustCompile(`[0-9.]+:[0-9]+`)
	)
	config.Listen = "none"
	for i := range dialers {
		client := Must(ferry.NewAgent(fmt.Sprint("client", i), config))
		defer client.Close()
		dials.Go(func() {
			<-start
			_, err := client.Connect(b.Context(), owner.ticket)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				got.admitted, got.lastAdmitted = got.admitted+1, time.Since(began)
			case errors.Is(err, ferry.ErrLimit):
				got.lastRefused = time.Since(began)
			default:
				failures[addresses.ReplaceAllString(err.Error(), "ADDRESS")]++
			}
		})
	}
	before := cpuTime(b)
	began = time.Now()
	close(start)
	dials.Wait()
	got.cpu = cpuTime(b) - before + time.Duration(owner.ask("look").microseconds)*time.Microsecond
	for failure, count := range failures {
		b.Errorf("%d times: %s", count, failure)
	}
	return got
}

// BenchmarkSmallWritesBesideBulk times 8-byte writes to another process, a millisecond apart, while the headline shape
// is copied to or from it without a pause.
func BenchmarkSmallWritesBesideBulk(b *testing.B) {
	const size = promptBlocks * blockSize
	allocated := func(_ testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
		return allocate(agent, content), nil
	}
	for _, c := range []struct {
		name           string
		config         ferry.Config
		writes, mapped bool
	}{
		{name: "shm write", writes: true},
		{name: "shm read"},
		{name: "mapped read", mapped: true},
		{name: "tcp write", config: tcpOnly(), writes: true},
		{name: "tcp read", config: tcpOnly()},
	} {
		b.Run(c.name, func(b *testing.B) {
			launcher := conformance.Harness{Config: func() ferry.Config { return c.config }, Mappable: c.mapped, NewRegion: allocated}.Launcher(b)
			command := launcher.Command(b)
			command.Stdout = nil // where it would name the machine again
			owner := launcher.Start(b, command, "")
			owner.Share("pool", 1, size)
			owner.Share("word", 1, 8)
			p := conformance.Connect(b, newAgent(b, "initiator", c.config), owner.Ticket)
			scattered := func(r *ferry.Region) ferry.List { return r.Blocks(blockSize).Pick(rand.Perm(promptBlocks)) }
			dst, src := scattered(p.Local(Filled(1, size))), scattered(Must(p.Peer.Open(p.Ctx, "pool")))
			if c.writes {
				dst, src = src, dst
			}
			word, theirWord := p.Local(make([]byte, 8)), Must(p.Peer.Open(p.Ctx, "word"))
			Check(b, p.Copy(dst, src))

			ctx, stop := context.WithCancel(b.Context())
			var moved int64
			bulk := Begin(func() (err error) {
				for ; err == nil; moved += size {
					err = p.Initiator.Copy(ctx, dst, src, noOptions)
				}
				return err
			})
			var times []time.Duration
			for b.Loop() {
				time.Sleep(time.Millisecond)
				start := time.Now()
				Check(b, p.Initiator.Copy(ctx, theirWord.All(), word.All(), noOptions))
				times = append(times, time.Since(start))
			}
			stop()
			WantError(b, <-bulk, context.Canceled)
			slices.Sort(times)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(times[len(times)/2])/1e3, "p50-us")
			b.ReportMetric(float64(times[len(times)*99/100])/1e3, "p99-us")
			b.ReportMetric(float64(moved-size)/float64(b.Elapsed()), "bulk-GB/s")
		})
	}
}
