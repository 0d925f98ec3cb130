package ferry_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

// hubVariable makes the test binary an agent that only reports what it holds.
const hubVariable = "FERRY_TEST_HUB"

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
	agent := Must(ferry.NewAgent("hub", hubConfig(path)))
	Must(agent.Share(Must(agent.Register(Filled(1, 4<<20))).All(), ferry.ShareOptions{Name: "pool", Access: ferry.Read | ferry.Write}))
	fmt.Println(agent.Ticket())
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
	hub := exec.CommandContext(b.Context(), os.Args[0])
	hub.Env, hub.Stderr = append(os.Environ(), hubVariable+"="+path), os.Stderr
	orders, replies := Must(hub.StdinPipe()), bufio.NewReader(Must(hub.StdoutPipe()))
	Check(b, hub.Start())
	defer func() { Check(b, orders.Close()); Check(b, hub.Wait()) }()
	ticket := Must(replies.ReadString('\n'))
	ask := func(order string) (f footprint) {
		Must(fmt.Fprintln(orders, order))
		Must(fmt.Fscanln(replies, &f.kibibytes, &f.descriptors, &f.microseconds))
		return f
	}

	ctx, empty, memory := b.Context(), ask("collect"), make([]byte, 4<<20)
	var uses []func()
	for range count {
		agent := Must(ferry.NewAgent("peer", hubConfig(path)))
		defer agent.Close()
		pool, mine := Must(Must(agent.Connect(ctx, ticket)).Open(ctx, "pool")).All(), Must(agent.Register(memory)).All()
		uses = append(uses, func() {
			Check(b, agent.Copy(ctx, mine, pool, noOptions))
			Check(b, agent.Copy(ctx, pool, mine, noOptions))
		})
	}
	time.Sleep(idle)
	connected := ask("look")
	for _, use := range uses {
		use()
	}
	time.Sleep(idle)
	used := ask("collect")
	settled := ask("look")
	time.Sleep(idle)
	each := float64(count)
	b.ReportMetric((ask("look").microseconds-settled.microseconds)/idle.Seconds()/each, "cpu-us/s/peer")
	b.ReportMetric((connected.kibibytes-empty.kibibytes)/each, "new-KiB/peer")
	b.ReportMetric((used.kibibytes-empty.kibibytes)/each, "used-KiB/peer")
	b.ReportMetric((used.descriptors-empty.descriptors)/each, "fds/peer")
}
