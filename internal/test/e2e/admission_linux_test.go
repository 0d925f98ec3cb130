package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const ownerVariable = "FERRY_TEST_CROWDED_OWNER"

// serveWithFewDescriptors is the owner's process. It prints its ticket, and serves until its input ends.
func serveWithFewDescriptors(t *testing.T, descriptors uint64) {
	Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptors, Max: descriptors}))
	fmt.Println(conformance.NewAgent(t, "owner", ferry.Config{PeerTimeout: Patience}).Ticket())
	Must(io.Copy(io.Discard, os.Stdin))
}

func TestDialersPastTheDescriptorLimitAreToldSoAndTheRestGetIn(t *testing.T) {
	const descriptors, dialers, perPeer = 128, 120, 3 // which is what GOMAXPROCS=2 takes on TCP
	if os.Getenv(ownerVariable) != "" {
		serveWithFewDescriptors(t, descriptors)
		return
	}
	owner := exec.CommandContext(t.Context(), Must(os.Executable()), "-test.run", PatternOf(t))
	owner.Env, owner.Stderr = append(os.Environ(), ownerVariable+"=1", "GOMAXPROCS=2", RaceOptions()), t.Output()
	input, output := Must(owner.StdinPipe()), bufio.NewReader(Must(owner.StdoutPipe()))
	Check(t, owner.Start())
	defer func() { Check(t, errors.Join(input.Close(), ErrOf(io.ReadAll(output)), owner.Wait())) }()
	ticket := strings.TrimSpace(Must(output.ReadString('\n')))

	var admitted atomic.Int32
	var dials sync.WaitGroup
	start := make(chan struct{})
	for range dialers {
		client := conformance.NewAgent(t, "client", ferry.Config{Listen: "none", PeerTimeout: Patience, Transports: []ferry.Transport{ferry.TCP()}})
		dials.Go(func() {
			<-start
			if _, err := client.Connect(t.Context(), ticket); err == nil {
				admitted.Add(1)
			} else if !errors.Is(err, ferry.ErrLimit) || !strings.Contains(err.Error(), "ulimit -n") {
				t.Error(err)
			}
		})
	}
	close(start)
	dials.Wait()
	if got, least := admitted.Load(), int32(descriptors/2/perPeer); got < least {
		t.Errorf("%d got in, want at least %d", got, least)
	}
}

// An agent whose handshake queue is full hangs up on its slowest connection, at any of a link's connections.
func TestADialerThatIsHungUpOnTriesAgain(t *testing.T) {
	for victim := range int32(3) {
		relay := Must(net.Listen("tcp", "127.0.0.1:0"))
		owner := conformance.NewAgent(t, "owner", ferry.Config{Advertise: []string{relay.Addr().String()}, Transports: []ferry.Transport{ferry.TCP()}})
		client := conformance.NewAgent(t, "client", ferry.Config{PeerTimeout: time.Hour})
		var relays sync.WaitGroup
		relays.Go(func() {
			for accepted := int32(0); ; accepted++ {
				near, err := relay.Accept()
				if err != nil {
					return
				}
				if accepted == victim {
					_ = near.Close()
					continue
				}
				far := Must(net.Dial("tcp", owner.Addr()))
				for _, way := range [][2]net.Conn{{near, far}, {far, near}} {
					relays.Go(func() { _, _, _ = ErrOf(io.Copy(way[0], way[1])), near.Close(), far.Close() })
				}
			}
		})
		_, err := client.Connect(Context(t), owner.Ticket())
		Check(t, errors.Join(err, client.Close(), relay.Close()))
		relays.Wait()
	}
}
