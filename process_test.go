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
	. "github.com/ferry-xfer/ferry/internal/testkit"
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
	agent := Must(ferry.NewAgent("owner", ferry.Config{}))
	pool := Must(agent.Register(Noise(1, ownerPoolSize)))
	Must(agent.Share(pool.All(), ferry.ShareOptions{Name: "pool", Access: ferry.Read | ferry.Write}))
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
			command := exec.Command(Must(os.Executable()))
			command.Env, command.Stderr = append(os.Environ(), ownerVariable+"=1"), os.Stderr
			lifeline, output := Must(command.StdinPipe()), Must(command.StdoutPipe())
			Check(t, command.Start())
			t.Cleanup(func() {
				_ = lifeline.Close()
				_ = command.Process.Kill()
				_ = command.Wait()
			})

			config := ferry.Config{Transports: []ferry.Transport{transport}, PeerTimeout: timeout}
			p := &pair{t: t, ctx: Context(t), path: path, initiator: newAgent(t, "initiator", config)}
			// The line's end is left on, as a user would leave it.
			p.peer = Must(p.initiator.Connect(p.ctx, Must(bufio.NewReader(output).ReadString('\n'))))
			test(t, ownerProcess{p, command.Process, Must(p.peer.Open(p.ctx, "pool"))})
		})
	}
}

// freeze returns once the process has really stopped.
func (o ownerProcess) freeze() {
	Check(o.t, o.process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	Must(syscall.Wait4(o.process.Pid, &status, syscall.WUNTRACED, nil))
}

func TestAnotherProcessIsServedWithoutCallingTheLibrary(t *testing.T) {
	withOwnerProcess(t, 0, func(t *testing.T, o ownerProcess) {
		mine := Must(o.initiator.Alloc(ownerPoolSize))
		request := o.start(mine.Blocks(4096), o.pool.All(), noOptions)
		Check(t, request.Wait())
		WantBytes(t, mine.Bytes(), Noise(1, ownerPoolSize))
		if path := request.Stats().Path; path != o.path {
			t.Fatalf("went by %s", path)
		}

		Check(t, o.copy(o.pool.All(), o.local(Noise(2, ownerPoolSize)).All()))
		Check(t, o.copy(mine.All(), o.pool.All()))
		WantBytes(t, mine.Bytes(), Noise(2, ownerPoolSize))
	})
}

func TestAFrozenPeerHoldsNoMemory(t *testing.T) {
	withOwnerProcess(t, 0, func(t *testing.T, o ownerProcess) {
		o.freeze()
		mine, freed := make([]byte, ownerPoolSize), Must(o.initiator.Alloc(ownerPoolSize))
		ctx, cancel := context.WithTimeout(o.ctx, Pause)
		defer cancel()
		WantError(t, o.initiator.Copy(ctx, o.local(mine).All(), o.pool.All(), noOptions), context.DeadlineExceeded)
		copy(mine, Filled(7, ownerPoolSize))
		// Start returns although the write cannot finish, and its memory can be unmapped under it.
		write := o.start(o.pool.All(), freed.All(), noOptions)
		time.Sleep(Pause)
		Check(t, freed.Close())

		Check(t, o.process.Signal(syscall.SIGCONT))
		WantError(t, write.Wait(), ferry.ErrClosed, "region")
		Check(t, o.copy(o.local(make([]byte, ownerPoolSize)).All(), o.pool.All()))
		WantBytes(t, mine, Filled(7, ownerPoolSize))
	})
}

func TestAFrozenPeerIsLost(t *testing.T) {
	withOwnerProcess(t, time.Second, func(t *testing.T, o ownerProcess) {
		o.freeze()
		WantError(t, o.copy(o.pool.All(), Must(o.initiator.Alloc(ownerPoolSize)).All()), ferry.ErrPeerLost, "silent")
	})
}

func TestAKilledPeerIsLostWithoutWaitingForItsTimeout(t *testing.T) {
	withOwnerProcess(t, time.Hour, func(t *testing.T, o ownerProcess) {
		o.freeze()
		local := Must(o.initiator.Alloc(ownerPoolSize))
		request := o.start(local.All(), o.pool.All(), noOptions)
		Check(t, o.process.Kill())
		WantError(t, request.Wait(), ferry.ErrPeerLost)
		Await(t, o.peer.Done(), "the peer to be lost")
		WantError(t, request.Start(o.ctx, noOptions), ferry.ErrPeerLost)
		if peers := o.initiator.Peers(); len(peers) != 0 || !strings.Contains(o.peer.Err().Error(), `peer "owner"`) {
			t.Fatalf("%d peers are left, and the error is %v", len(peers), o.peer.Err())
		}
	})
}
