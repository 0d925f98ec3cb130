package mooncake

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const size = 256 << 10

// A stalled is a transfer whose path has stopped in the middle of its bytes.
type stalled struct {
	*Transfer
	owner, initiator *testEngine
	proxy            *fault.Proxy
	local, remote    []byte
}

// stall tries longer timeouts until one lets the transfer get that far, as a short one may not on a busy machine.
func stall(t *testing.T, write bool, timeout time.Duration, assignments ...string) (s stalled) {
	s.owner, s.initiator = start(t, overTCP), start(t, append(assignments, overTCP)...)
	s.local, s.remote = s.initiator.register(Noise(1, size)), s.owner.register(Noise(2, size))
	s.proxy = s.owner.behindProxy()
	Eventually(t, "a transfer stalls", func() bool {
		if _, err := s.initiator.Probe(Context(t), s.proxy.Addr()); err != nil {
			return false
		}
		spent := make(chan struct{})
		s.proxy.After(size/2, func() { close(spent) })
		s.initiator.timeout, timeout = timeout, 2*timeout
		s.Transfer = s.initiator.submit(s.proxy.Addr(), write, s.local, s.remote)
		select {
		case <-spent:
			return true
		case <-s.Done():
			s.proxy.Resume()
			return false
		}
	})
	return s
}

// resume lets the held bytes go on, and returns once both engines have dealt with them.
func (s stalled) resume(t *testing.T) {
	s.proxy.Resume()
	s.initiator.timeout = time.Minute
	local, remote := s.initiator.register([]byte{1}), s.owner.register([]byte{0})
	Eventually(t, "a later write works", func() bool {
		return s.initiator.result(s.initiator.submit(s.proxy.Addr(), true, local, remote)) == nil
	})
}

func TestATimedOutWriteEndsOnlyOnceNoByteCanArrive(t *testing.T) {
	t.Parallel()
	s := stall(t, true, 50*time.Millisecond)
	time.Sleep(2 * s.initiator.timeout)
	WantPending(t, s.Done(), "a write whose bytes are still on their way")
	s.proxy.Resume()
	WantError(t, s.initiator.result(s.Transfer), context.DeadlineExceeded)
	clear(s.remote)
	s.resume(t)
	WantBytes(t, s.remote, make([]byte, size))
}

func TestNoByteOfAWriteArrivesOnceItsOwnerIsLost(t *testing.T) {
	t.Parallel()
	s := stall(t, true, 50*time.Millisecond, "FERRY_PEER_TIMEOUT=0.3")
	if err := s.initiator.result(s.Transfer); !errors.Is(err, context.DeadlineExceeded) {
		WantError(t, err, errs.ErrPeerLost)
	}
	clear(s.remote[size/2:])
	s.resume(t)
	WantBytes(t, s.remote[size/2:], make([]byte, size/2))
}

func TestATimedOutReadWritesNoMore(t *testing.T) {
	t.Parallel()
	s := stall(t, false, 50*time.Millisecond)
	WantError(t, s.initiator.result(s.Transfer), context.DeadlineExceeded)
	clear(s.local)
	s.resume(t)
	WantBytes(t, s.local, make([]byte, size))
}

func TestAWriteDoesNotGoOnInALaterRegistration(t *testing.T) {
	t.Parallel()
	s := stall(t, true, time.Minute)
	Check(t, s.owner.Unregister([]uint64{rowsOf(s.remote)[0].Addr}))
	clear(s.remote)
	Check(t, s.owner.Register(rowsOf(s.remote)))
	s.resume(t)
	WantError(t, s.initiator.result(s.Transfer), errs.ErrRevoked)
	WantBytes(t, s.remote, make([]byte, size))

	Check(t, s.initiator.result(s.initiator.submit(s.proxy.Addr(), true, s.local, s.remote)))
	WantBytes(t, s.remote, s.local)
}

func TestATransferOutlastsTheLossOfAnIdlePeer(t *testing.T) {
	t.Parallel()
	owner, reader := start(t, overTCP), start(t, overTCP, "FERRY_PEER_TIMEOUT=0.3")
	memory, got := owner.register(Noise(1, 100)), reader.register(make([]byte, 100))
	proxy := owner.behindProxy()
	Eventually(t, "a read succeeds", func() bool { // on a busy machine the owner may be lost again
		if ErrOf(reader.Probe(Context(t), proxy.Addr())) != nil {
			return false
		}
		lost := reader.known(proxy.Addr()).peer.Done()
		proxy.StallAfter(0)
		read := reader.submit(proxy.Addr(), false, got, memory)
		_ = read.AwaitStart(Context(t)) // its error is the result too
		Await(t, lost, "the owner is lost")
		proxy.Resume()
		return reader.result(read) == nil
	})
	WantBytes(t, got, memory)
}

func TestEveryTransferSeesWhatWasRegisteredBeforeIt(t *testing.T) {
	t.Parallel()
	owner, reader := start(t), start(t)
	var threads sync.WaitGroup
	for seed := range byte(8) {
		memory, got := owner.register(Noise(seed, 100)), reader.register(make([]byte, 100))
		threads.Go(func() {
			for range 20 {
				clear(got)
				read := func() error { return reader.result(reader.submit(owner.name(), false, got, memory)) }
				if err := errors.Join(read(), owner.Unregister([]uint64{rowsOf(memory)[0].Addr})); err != nil {
					t.Error(err)
				}
				if err := read(); !errors.Is(err, errs.ErrNotFound) {
					t.Errorf("a read of unregistered memory gave %v", err)
				}
				if err := owner.Register(rowsOf(memory)); err != nil || string(got) != string(memory) {
					t.Errorf("the bytes are wrong, or registering gave %v", err)
				}
			}
		})
	}
	threads.Wait()
}

func TestOneBatchHasHostAndGPUMemory(t *testing.T) {
	gpu := cudatest.Use(t).GPU(0)
	for _, transport := range []string{"FERRY_TRANSPORT=shm", overTCP} {
		source, destination := gpu.Tensor(Noise(1, 3000)), gpu.Tensor(make([]byte, 3000))
		writer, owner := start(t, transport), start(t, transport)
		local := append(rowsOf(writer.register(Noise(2, 100))), addr.Row{Addr: uint64(source.Start), Len: 3000})
		memory := owner.register(make([]byte, 100))
		remote := append(rowsOf(memory), addr.Row{Addr: uint64(destination.Start), Len: 3000})
		Check(t, errors.Join(writer.Register(local[1:]), owner.Register(remote[1:])))
		Check(t, writer.result(Must(writer.Submit(Batch{Target: owner.name(), Write: true, Local: local, Remote: remote}))))
		WantBytes(t, memory, Noise(2, 100))
		WantBytes(t, destination.Read(0, 3000), Noise(1, 3000))
	}
}

func FuzzReply(f *testing.F) {
	owner := start(f)
	owner.register(make([]byte, 1))
	t := Must(owner.memory.describe())
	f.Add([]byte(t.encode(1)))
	f.Add([]byte{msgRefusal, 1, 1, '\n'})
	f.Fuzz(func(t *testing.T, reply []byte) {
		parsed, err := parseReply(reply)
		if err != nil {
			WantPlainText(t, err)
		} else if again := Must(parseReply(parsed.encode(1))); again.marker != parsed.marker || len(again.Shared) != len(parsed.Shared) {
			t.Errorf("%+v has become %+v", parsed, again)
		}
	})
}
