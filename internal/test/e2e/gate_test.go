package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A latch is a gate that opens, or fails, with what it is sent.
type latch chan error

func (l latch) Mark() func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case err := <-l:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A gatedCopy is one way for a transfer to be made.
type gatedCopy struct {
	*conformance.Pair
	dst, src *ferry.Region
	to, from []byte
	gate     latch
	options  ferry.CopyOptions
}

func forEachGatedCopy(t *testing.T, test func(*testing.T, gatedCopy)) {
	for _, way := range []struct {
		name, verb string
		size       int
		transports []ferry.Transport
	}{
		{"local", "", 100, nil},
		{"pipeline", "store", 100, nil},
		{"empty", "write", 0, nil},
		{"write", "write", 100, nil},
		{"long_read", "read", 1 << 20, nil},
		{"read_by_tcp", "read", 100, []ferry.Transport{ferry.TCP()}},
		{"long_write_by_tcp", "write", 1 << 20, []ferry.Transport{ferry.TCP()}},
	} {
		t.Run(way.name, func(t *testing.T) {
			p := conformance.Harness{Config: func() ferry.Config { return ferry.Config{Transports: way.transports} }}.NewPair(t)
			c := gatedCopy{Pair: p, to: make([]byte, way.size), from: Noise(1, way.size), gate: make(latch, 1)}
			c.dst, c.src, c.options.After = p.Local(c.to), p.Local(c.from), c.gate
			switch way.verb {
			case "store":
				c.src = Must(p.Initiator.Attach(sliceStore(c.from)))
			case "write":
				c.dst, c.options.Notify = p.Remote(c.to), []byte("done")
			case "read":
				c.src, c.options.Notify = p.Remote(c.from), []byte("done")
			}
			test(t, c)
		})
	}
}

type sliceStore []byte

func (s sliceStore) ReadAt(p []byte, off int64) (int, error) { return copy(p, s[off:]), nil }
func (s sliceStore) Size() int64                             { return int64(len(s)) }
func (sliceStore) Close() error                              { return nil }

func (c gatedCopy) start(ctx context.Context, t *testing.T) *ferry.Request {
	request := Must(c.Initiator.Prepare(c.dst.All(), c.src.All()))
	Check(t, request.Start(ctx, c.options))
	return request
}

func TestATransferWaitsAtItsGate(t *testing.T) {
	forEachGatedCopy(t, func(t *testing.T, c gatedCopy) {
		request := c.start(c.Ctx, t)
		Check(t, c.Copy(c.Remote(make([]byte, 8)).All(), c.Local(make([]byte, 8)).All())) // it holds up no other
		later := Begin(func() error { return c.Peer.Notify(c.Ctx, []byte("later")) })
		WantPending(t, request.Done(), "the transfer")
		WantBytes(t, c.to, make([]byte, len(c.to)))

		copy(c.from, Noise(2, len(c.from)))
		c.gate <- nil
		Check(t, errors.Join(request.Wait(), Await(t, later, "the later message")))
		WantBytes(t, c.to, Noise(2, len(c.to)))
		if c.options.Notify != nil {
			c.WantNotification("done")
		}
		c.WantNotification("later")

		clear(c.to)
		c.gate <- nil
		Check(t, c.Initiator.Copy(c.Ctx, c.dst.All(), c.src.All(), c.options))
		WantBytes(t, c.to, c.from)
	})
}

func TestATransferEndsAtAGateThatNeverOpens(t *testing.T) {
	forEachGatedCopy(t, func(t *testing.T, c gatedCopy) {
		jammed := errors.New("jammed")
		c.gate <- jammed
		WantError(t, c.Initiator.Copy(c.Ctx, c.dst.All(), c.src.All(), c.options), jammed)

		ctx, cancel := context.WithCancel(c.Ctx)
		request := c.start(ctx, t)
		cancel()
		WantError(t, request.Wait(), context.Canceled)

		request = c.start(c.Ctx, t)
		Check(t, request.Close())
		WantError(t, request.Wait(), ferry.ErrClosed, "the request")

		request = c.start(c.Ctx, t)
		if c.options.Notify != nil {
			Check(t, c.Owner.Close())
			WantError(t, request.Wait(), ferry.ErrPeerLost)
		} else {
			Check(t, c.src.Close())
			WantError(t, request.Wait(), ferry.ErrClosed, "a region")
		}
		WantBytes(t, c.to, make([]byte, len(c.to)))
		c.WantNoNotification()
	})
}

func TestAnAgentClosesWithATransferAtItsGate(t *testing.T) {
	agent := conformance.NewAgent(t, "agent", ferry.Config{})
	request := Must(agent.Prepare(ferry.List{}, ferry.List{}))
	Check(t, request.Start(t.Context(), ferry.CopyOptions{After: make(latch)}))
	Check(t, Await(t, Begin(agent.Close), "Close"))
	WantError(t, request.Wait(), ferry.ErrClosed, "the agent")
}
