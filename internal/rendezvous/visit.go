package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	firstPause = 2 * time.Millisecond
	maxPause   = 250 * time.Millisecond
	// dialTimeout cuts short the kernel's ever longer waits for a host that was not up yet.
	dialTimeout = 10 * time.Second
)

// visit knocks until rank 0 gives this rank a seat, or turns it away for good.
func visit(ctx context.Context, config Config) (line, notice, error) {
	obstacle := errors.New("no answer")
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		l, first, err := knock(ctx, config)
		switch {
		case err == nil:
			return l, first, nil
		case errors.Is(err, errs.ErrBusy):
			obstacle = err
		case errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrProtocol) || wire.IsRefusal(err):
			return line{}, notice{}, fmt.Errorf("rank %d cannot meet rank 0 at %s: %w", config.Rank, config.Root, err)
		case ctx.Err() == nil && !errors.Is(obstacle, errs.ErrBusy):
			obstacle = err
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
		}
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return line{}, notice{}, gaveUp(config.Rank)
	case errors.Is(obstacle, errs.ErrBusy):
		return line{}, notice{}, timeout("rank 0 at %s had no seat for this process; do two have rank %d? (%v)", config.Root, config.Rank, obstacle)
	default:
		return line{}, notice{}, timeout("rank 0 never came to %s (%v)", config.Root, obstacle)
	}
}

func knock(ctx context.Context, config Config) (l line, first notice, err error) {
	if l.raw, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, config.network(), config.Root); err != nil {
		return l, first, err
	}
	certified := config.Root
	if config.network() == "unix" {
		certified = net.JoinHostPort(loopback.String(), "0")
	}
	conn, err := handshake.Dial(ctx, l.raw, handshake.ForAddress(config.TLS, certified), config.credential())
	if err != nil {
		return l, first, err
	}
	if err = wire.Send(conn, arrival{version, config.Rank, config.Size}); err == nil {
		first, err = wire.Receive[notice](conn)
	}
	if err == nil && first.Version != version {
		err = wire.Violation("what answered is not a meeting of version %d", version)
	}
	if err == nil {
		l.Conn, err = conn.Detach()
	}
	if err != nil {
		conn.Drop()
	}
	return l, first, err
}
