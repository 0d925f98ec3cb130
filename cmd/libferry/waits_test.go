//go:build cgo

package main

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func agentOnTCP(t *testing.T, name string) *ferry.Agent {
	return Closing(t, Must(ferry.NewAgent(name, ferry.Config{Transports: []ferry.Transport{ferry.TCP()}})))
}

func TestAWaitForAShareOutlivesABrokenConnection(t *testing.T) {
	owner, reader := agentOnTCP(t, "owner"), agentOnTCP(t, "reader")
	proxy := Must(fault.NewProxy(owner.Addr()))
	defer proxy.Close()
	p := Must(reader.Connect(Context(t), proxy.Reroute(owner.Ticket())))

	opened := Begin(func() error { return ErrOf(awaitShare(Context(t), p, "late")) })
	// A try fails if the connection that it was sent again on breaks too.
	for range 10 {
		proxy.Hold(fault.Any)
		WantPending(t, opened, "the wait")
		connections := proxy.Connections()
		proxy.Reset(fault.Any)
		proxy.Resume()
		Eventually(t, "a new connection", func() bool { return proxy.Connections() > connections })
	}
	Must(owner.Share(Must(owner.Alloc(1)).All(), ferry.ShareOptions{Name: "late", Access: ferry.Read}))
	Check(t, Await(t, opened, "the share"))
}

func TestThreadsThatWaitOnBothInboxesTakeEachMessageOnce(t *testing.T) {
	const senders, notifications, threads = 8, 50, 4
	a := agentOnTCP(t, "receiver")
	both := inboxesOf(a)
	taken := make(chan *message, senders*(notifications+2)+1)
	var receivers sync.WaitGroup
	for range threads {
		receivers.Go(func() {
			for {
				m, err := receive(Context(t), both)
				if err != nil {
					return
				}
				taken <- m
			}
		})
	}
	for i := range senders {
		sender := agentOnTCP(t, strconv.Itoa(i))
		p := Must(sender.Connect(Context(t), a.Ticket()))
		for n := range notifications {
			Check(t, p.Notify(Context(t), []byte{byte(n)}))
		}
		Check(t, sender.Close())
	}

	type key struct {
		peer, data string
		kind       ferry.EventKind
	}
	seen := make(map[key]bool)
	for range senders * (notifications + 2) {
		m := Await(t, taken, "a message")
		seen[key{m.Peer.Name(), string(m.Notify), m.Kind}] = true
	}
	Check(t, a.Close())
	receivers.Wait()
	if len(seen) != senders*(notifications+2) || len(taken) != 0 {
		t.Errorf("took %d different messages of %d, and then %d more", len(seen), senders*(notifications+2), len(taken))
	}
}

// closeSpy is an object that reports being closed.
type closeSpy chan struct{}

func (closeSpy) typeName() string { return "spy" }

func (c closeSpy) Close() error {
	close(c)
	return nil
}

func TestAStalledCallIsAbandonedAndWhatItMakesIsClosed(t *testing.T) {
	stalled, made := make(chan struct{}), make(closeSpy)
	_, err := abandonable("open file", func(context.Context) (object, error) {
		<-stalled
		return made, nil
	})(Cancelled())
	WantError(t, err, context.Canceled, "open file")
	close(stalled)
	Await(t, made, "the closing")
}
