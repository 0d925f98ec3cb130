package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// spareHandshakes may go on beside one for each rank.
	spareHandshakes = 256
	// acceptPause follows a failed accept, which usually means that descriptors have run out.
	acceptPause = 50 * time.Millisecond
	// rivalPatience is how long a rank 0 that cannot listen looks for another.
	rivalPatience = 2 * time.Second
)

// errUnderWay makes a caller try again: it is most likely early for the next meeting at this root.
var errUnderWay = errs.New(errs.ErrBusy, "an earlier meeting has not ended")

// convene starts the host, and returns rank 0's own line to it.
func convene(ctx context.Context, config Config) (*host, line, notice, error) {
	h := newHost(ctx, config)
	listener, withdraw, err := h.listen()
	if err != nil && config.Listing != nil {
		h.shutDoor()
		return nil, line{}, notice{}, fmt.Errorf("rank 0 cannot be listed as %q: %w", config.Root, err)
	} else if err != nil {
		h.shutDoor()
		// If another rank 0 has the address, calling on it lets every rank know.
		ctx, cancel := context.WithTimeout(ctx, rivalPatience)
		defer cancel()
		if l, first, knockErr := knock(ctx, &config); knockErr == nil {
			return nil, l, first, nil
		}
		return nil, line{}, notice{}, fmt.Errorf("rank 0 cannot listen at %s: %w", config.Root, err)
	}
	near, far := net.Pipe()
	_ = h.seat(line{far, far}, arrival{Version: version, Size: config.Size}) // the first seat is always free
	h.tasks.Go(h.callRoll)
	if listener != nil {
		h.tasks.Go(func() { h.accept(listener) })
		h.tasks.Go(func() {
			<-h.door.Done()
			_ = listener.Close()
			withdraw()
		})
	}
	return h, line{near, near}, notice{Roll: "rank 0 had only just begun"}, nil
}

func (h *host) listen() (listener net.Listener, withdraw func(), err error) {
	address, listing := h.config.Root, h.config.Listing
	switch {
	case h.config.Size == 1:
		return nil, nil, nil
	case listing != nil:
		address = listing.listenAddress()
	case h.config.network() == "unix":
		socketdir.RemoveIfDead(address)
	default:
		address = listenAddress(address)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err = config.Listen(h.door, h.config.network(), address)
	if err == nil && !ipOf(listener.Addr()).IsUnspecified() {
		h.ip = ipOf(listener.Addr())
	}
	if err != nil || listing == nil {
		return listener, func() {}, err
	}
	h.entry = h.config.describe()
	if h.entry.Key != nil {
		h.config.Secret = h.entry.Key
	}
	withdraw, err = listing.publish(h.door, h.entry, listener.Addr())
	if err != nil {
		_ = listener.Close()
	}
	return listener, withdraw, err
}

// accept bounds the handshakes by turning out the oldest caller. A stranger thus keeps nobody waiting,
// and a rank that is turned out calls again.
func (h *host) accept(listener net.Listener) {
	turnOut := make([]context.CancelFunc, h.config.Size+spareHandshakes)
	for place := 0; h.door.Err() == nil; {
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			h.noteRefusal(err)
			clock.Sleep(h.door, acceptPause)
			continue
		}
		if turnOut[place] != nil {
			turnOut[place]()
		}
		ctx, cancel := context.WithCancel(h.door)
		turnOut[place], place = cancel, (place+1)%len(turnOut)
		h.tasks.Go(func() {
			defer cancel()
			if err := h.admit(ctx, raw); errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrProtocol) {
				h.noteRefusal(fmt.Errorf("from %v: %w", ipOf(raw.RemoteAddr()), err))
			}
		})
	}
}

func (h *host) admit(ctx context.Context, raw net.Conn) error {
	conn, err := handshake.Accept(ctx, raw, h.config.policy, h.findKey)
	if err != nil {
		return err
	}
	a, err := wire.Receive[arrival](conn)
	switch {
	case err != nil:
	case a.Version != version:
		err = wire.Violation("the caller speaks meeting version %d, and rank 0 speaks %d", a.Version, version)
	case a.Rank < 0 || a.Rank >= a.Size || a.Size > MaxSize:
		err = wire.Violation("the caller claims rank %d of %d", a.Rank, a.Size)
	case a.Meeting != h.entry.Instance:
		err = errs.New(errs.ErrBusy, "another meeting has that address now")
	default:
		_, err = conn.Detach()
		if err == nil {
			err = h.seat(line{conn.Conn, raw}, a)
		}
	}
	if errors.Is(err, errs.ErrProtocol) || errors.Is(err, errs.ErrBusy) {
		_ = conn.Refuse(err)
	}
	if err != nil {
		conn.Drop()
	}
	return err
}

func (h *host) findKey(kind, _ string) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch want := h.config.credential(); {
	case h.round > 0: // and the next meeting may have another secret
		return nil, errUnderWay
	case kind != want.Kind && want.Kind == handshake.Local:
		return nil, errs.New(errs.ErrDenied, "rank 0 has no secret: set FERRY_SECRET there too")
	case kind != want.Kind:
		return nil, errs.New(errs.ErrDenied, "rank 0 admits ranks by %s", want.Kind)
	default:
		return want.Key, nil
	}
}
