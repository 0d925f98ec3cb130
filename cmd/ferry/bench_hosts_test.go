package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	oneRow    = " --max_block_size 4096 --num_iter 2 --warmup_iter 0 --format json"
	endlessly = " --max_block_size 4096 --num_iter 2000000000"
)

// A rankProcess is one process of a run, with both of its outputs in one.
type rankProcess struct {
	*exec.Cmd
	output *bufio.Reader
}

// startRankProcesses starts the commands in order, each once the last has its
// rank.
func startRankProcesses(t *testing.T, commands ...*exec.Cmd) (processes []rankProcess) {
	for rank, command := range commands {
		p := rankProcess{command, bufio.NewReader(Must(command.StdoutPipe()))}
		p.Stderr = p.Stdout
		Check(t, p.Start())
		p.await(t, fmt.Sprintf("This is rank %d of", rank))
		processes = append(processes, p)
	}
	return processes
}

func (p rankProcess) await(t *testing.T, phrase string) {
	t.Helper()
	for said := ""; !strings.Contains(said, phrase); {
		line, err := p.output.ReadString('\n')
		said += line
		if err != nil {
			t.Fatalf("%q does not have %q", said, phrase)
		}
	}
}

// end waits for the process, and returns the rest of its output.
func (p rankProcess) end(t *testing.T, status int) string {
	t.Helper()
	said := string(Must(io.ReadAll(p.output)))
	_ = p.Wait()
	if p.ProcessState.ExitCode() != status {
		t.Errorf("got %v and %q", p.ProcessState, said)
	}
	return said
}

func onLoopback(t *testing.T, count int, flags string) (commands []*exec.Cmd) {
	for range count {
		commands = append(commands, terminal{T: t, env: []string{"FERRY_LISTEN=127.0.0.1:0"}}.ferry(strings.Fields("bench "+flags)...))
	}
	return commands
}

func atFreePort(t *testing.T) string {
	return fmt.Sprint("--runtime_type ASIO --asio_port ", FreeAddress(t).Port)
}

func TestWhenOneProcessStopsAllSayWhy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		rank, status int
		signal       os.Signal
		reason       string
	}{
		{0, 1, os.Interrupt, "rank 0: interrupt signal received"},
		{2, 1, os.Interrupt, "rank 2: interrupt signal received"},
		{1, -1, os.Kill, "rank 1 is gone"},
	} {
		processes := startRankProcesses(t, onLoopback(t, 3, atFreePort(t)+endlessly+" --scheme manytoone --num_initiator_dev 2")...)
		processes[0].await(t, "Block Size")
		Check(t, processes[c.rank].Process.Signal(c.signal))
		for rank, p := range processes {
			if rank == c.rank {
				p.end(t, c.status)
			} else {
				wantText(t, p.end(t, 1), c.reason)
			}
		}
	}
}

func TestProcessesMustBeGivenTheSameSweep(t *testing.T) {
	t.Parallel()
	flags := atFreePort(t) + oneRow
	for _, p := range startRankProcesses(t, onLoopback(t, 1, flags)[0], onLoopback(t, 1, flags+" --op_type read")[0]) {
		wantText(t, p.end(t, 1), `--op_type is "WRITE" on rank 0 and "READ" on rank 1`)
	}
}

func TestABadAddressToAdvertiseIsNamedBeforeTheMeeting(t *testing.T) {
	t.Parallel()
	sh := terminal{t, t.TempDir(), []string{"FERRY_ADVERTISE=a:b:c"}}
	wantText(t, sh.fails("FERRY_ADVERTISE", strings.Fields("bench --meeting_timeout 1s "+atFreePort(t))...), `"a:b:c"`)
}

func TestProcessesMeetThroughEtcdAndLeaveNoKeys(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, 1)
	flags := "--backend UCX --etcd_endpoints http://" + cluster.Endpoints()[0] + oneRow

	// One that waits in another group takes no part.
	other := startRankProcesses(t, onLoopback(t, 1, flags+" --benchmark_group a/b")...)[0]
	processes := startRankProcesses(t, onLoopback(t, 3, flags+" --scheme tp --num_target_dev 2")...)
	wantText(t, processes[0].end(t, 0), `"bytes":16384,`, `"target_bytes":16384,`, `"verified":true`)
	if said := processes[1].end(t, 0) + processes[2].end(t, 0); said != "" {
		t.Errorf("the targets say %q", said)
	}
	Check(t, other.Process.Signal(os.Interrupt))
	wantText(t, other.end(t, 1), "interrupt")
	if left := Must(cluster.Client().Get(Context(t), "", clientv3.WithPrefix())).Kvs; len(left) > 0 {
		t.Errorf("etcd still holds %v", left)
	}
}
