package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	firstPause = 2 * time.Millisecond
	maxPause   = 250 * time.Millisecond
	// dialTimeout cuts short the kernel's ever longer waits for a host that was not up yet.
	dialTimeout = 10 * time.Second
)

// visit knocks until rank 0 gives this rank a seat, or turns it away for good.
func visit(ctx context.Context, config *Config) (line, notice, error) {
	obstacle := errors.New("no answer")
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		l, first, err := knock(ctx, config)
		switch {
		case err == nil:
			return l, first, nil
		case errors.Is(err, errs.ErrBusy):
			obstacle = err
		case errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrProtocol) || errors.Is(err, errs.ErrClosed) || wire.IsRefusal(err):
			return line{}, notice{}, fmt.Errorf("rank %d cannot meet rank 0 at %s: %w", config.Rank, config.Root, err)
		case (ctx.Err() == nil || pause == firstPause) && !errors.Is(obstacle, errs.ErrBusy):
			obstacle = err
		}
		clock.Sleep(ctx, pause/2+rand.N(pause))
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

// knock gives the configuration the secret that has got it a seat.
func knock(ctx context.Context, config *Config) (l line, first notice, err error) {
	located := *config
	e, err := located.locate(ctx)
	if err != nil {
		return l, first, err
	}
	type admission struct {
		raw  net.Conn
		conn *handshake.Conn
	}
	headStart := func(int) time.Duration { return handshake.HeadStart }
	admitted, release, failures := parallel.First(ctx, len(e.Addresses), headStart, func(ctx context.Context, i int) (a admission, err error) {
		a.raw, a.conn, err = located.dial(ctx, e.Addresses[i])
		return a, err
	}, func(a admission) { a.conn.Drop() })
	if release == nil {
		for _, failure := range failures {
			err = errs.Also(err, failure)
		}
		return l, first, err
	}
	defer release()

	conn := admitted.conn
	l.raw = admitted.raw
	err = wire.Send(conn, arrival{version, config.Rank, config.Size, e.Instance})
	if err == nil {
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
		return l, first, err
	}
	config.Secret = located.Secret
	return l, first, nil
}

func (c Config) dial(ctx context.Context, address string) (raw net.Conn, conn *handshake.Conn, err error) {
	raw, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, c.network(), address)
	if err != nil {
		return nil, nil, err
	}
	if c.network() == "unix" {
		address = net.JoinHostPort(loopback.String(), "0") // for the certificate
	}
	conn, err = handshake.Dial(ctx, raw, c.policy.ForAddress(address), c.credential())
	return raw, conn, err
}
