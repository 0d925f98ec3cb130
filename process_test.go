package ferry_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
)

const (
	ownerVariable = "FERRY_TEST_OWNER"
	ownerPoolSize = 32 << 20
)

// runOwnerIfAsked turns the test binary into a process that shares a pool, and then never calls the
// library again.
func runOwnerIfAsked() {
	if os.Getenv(ownerVariable) == "" {
		return
	}
	agent := must(ferry.NewAgent("owner", ferry.Config{}))
	pool := must(agent.Register(noise(1, ownerPoolSize)))
	must(agent.Share(pool.All(), ferry.ShareOptions{Name: "pool", Access: ferry.Read | ferry.Write}))
	fmt.Println(agent.Ticket())
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

type ownerProcess struct {
	*pair
	process *os.Process
	pool    *ferry.Region
}

func withOwnerProcess(t *testing.T, timeout time.Duration, test func(*testing.T, ownerProcess)) {
	for path, transport := range map[string]ferry.Transport{"shm": ferry.Shm(), "tcp": ferry.TCP()} {
		t.Run(path, func(t *testing.T) {
			if path == "shm" && runtime.GOOS != "linux" {
				t.Skip("shared memory needs Linux")
			}
			command := exec.Command(must(os.Executable()))
			command.Env, command.Stderr = append(os.Environ(), ownerVariable+"=1"), os.Stderr
			lifeline, output := must(command.StdinPipe()), must(command.StdoutPipe())
			check(t, command.Start())
			t.Cleanup(func() {
				_ = lifeline.Close()
				_ = command.Process.Kill()
				_ = command.Wait()
			})

			config := ferry.Config{Transports: []ferry.Transport{transport}, PeerTimeout: timeout}
			p := &pair{t: t, ctx: testContext(t), path: path, initiator: newAgent(t, "initiator", config)}
			// The line's end is left on, as a user would leave it.
			p.peer = must(p.initiator.Connect(p.ctx, must(bufio.NewReader(output).ReadString('\n'))))
			test(t, ownerProcess{p, command.Process, must(p.peer.Open(p.ctx, "pool"))})
		})
	}
}

// freeze returns once the process has really stopped.
func (o ownerProcess) freeze() {
	check(o.t, o.process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	must(syscall.Wait4(o.process.Pid, &status, syscall.WUNTRACED, nil))
}

func TestAnotherProcessIsServedWithoutCallingTheLibrary(t *testing.T) {
	withOwnerProcess(t, 0, func(t *testing.T, o ownerProcess) {
		mine := must(o.initiator.Alloc(ownerPoolSize))
		request := o.start(mine.Blocks(4096), o.pool.All(), noOptions)
		check(t, request.Wait())
		wantBytes(t, mine.Bytes(), noise(1, ownerPoolSize))
		if path := request.Stats().Path; path != o.path {
			t.Fatalf("went by %s", path)
		}

		check(t, o.copy(o.pool.All(), o.local(noise(2, ownerPoolSize)).All()))
		check(t, o.copy(mine.All(), o.pool.All()))
		wantBytes(t, mine.Bytes(), noise(2, ownerPoolSize))
	})
}

func TestAFrozenPeerHoldsNoMemory(t *testing.T) {
	withOwnerProcess(t, 0, func(t *testing.T, o ownerProcess) {
		o.freeze()
		mine, freed := make([]byte, ownerPoolSize), must(o.initiator.Alloc(ownerPoolSize))
		ctx, cancel := context.WithTimeout(o.ctx, pause)
		defer cancel()
		wantError(t, o.initiator.Copy(ctx, o.local(mine).All(), o.pool.All(), noOptions), context.DeadlineExceeded)
		copy(mine, filled(7, ownerPoolSize))
		// Start returns although the write cannot finish, and its memory can be unmapped under it.
		write := o.start(o.pool.All(), freed.All(), noOptions)
		time.Sleep(pause)
		check(t, freed.Close())

		check(t, o.process.Signal(syscall.SIGCONT))
		wantError(t, write.Wait(), ferry.ErrClosed, "region")
		check(t, o.copy(o.local(make([]byte, ownerPoolSize)).All(), o.pool.All()))
		wantBytes(t, mine, filled(7, ownerPoolSize))
	})
}

func TestAFrozenPeerIsLost(t *testing.T) {
	withOwnerProcess(t, time.Second, func(t *testing.T, o ownerProcess) {
		o.freeze()
		wantError(t, o.copy(o.pool.All(), must(o.initiator.Alloc(ownerPoolSize)).All()), ferry.ErrPeerLost, "silent")
	})
}

func TestAKilledPeerIsLostWithoutWaitingForItsTimeout(t *testing.T) {
	withOwnerProcess(t, time.Hour, func(t *testing.T, o ownerProcess) {
		o.freeze()
		local := must(o.initiator.Alloc(ownerPoolSize))
		request := o.start(local.All(), o.pool.All(), noOptions)
		check(t, o.process.Kill())
		wantError(t, request.Wait(), ferry.ErrPeerLost)
		await(t, o.peer.Done(), "the peer to be lost")
		wantError(t, request.Start(o.ctx, noOptions), ferry.ErrPeerLost)
		if peers := o.initiator.Peers(); len(peers) != 0 || !strings.Contains(o.peer.Err().Error(), `peer "owner"`) {
			t.Fatalf("%d peers are left, and the error is %v", len(peers), o.peer.Err())
		}
	})
}
