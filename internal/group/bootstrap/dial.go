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

// connect tries until rank 0 admits this rank, or refuses it for good.
func connect(ctx context.Context, config *Config) (connection, update, error) {
	lastErr := errors.New("no answer")
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		link, first, err := connectOnce(ctx, config)
		switch {
		case err == nil:
			return link, first, nil
		case errors.Is(err, errs.ErrBusy):
			lastErr = err
		case errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrProtocol) || errors.Is(err, errs.ErrClosed) || wire.IsRefusal(err):
			return connection{}, update{}, fmt.Errorf("rank %d cannot connect to rank 0 at %s: %w", config.Rank, config.Root, err)
		case (ctx.Err() == nil || pause == firstPause) && !errors.Is(lastErr, errs.ErrBusy):
			lastErr = err
		}
		clock.Sleep(ctx, pause/2+rand.N(pause))
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return connection{}, update{}, gaveUp(config.Rank)
	case errors.Is(lastErr, errs.ErrBusy):
		return connection{}, update{}, timeout("rank 0 at %s did not admit this process; do two have rank %d? (%v)", config.Root, config.Rank, lastErr)
	default:
		return connection{}, update{}, timeout("rank 0 never came to %s (%v)", config.Root, lastErr)
	}
}

// connectOnce stores in the configuration the secret with which it was
// admitted.
func connectOnce(ctx context.Context, config *Config) (link connection, first update, err error) {
	located := *config
	e, err := located.locate(ctx)
	if err != nil {
		return link, first, err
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
		return link, first, err
	}
	defer release()

	conn := admitted.conn
	link.raw = admitted.raw
	err = wire.Send(conn, hello{version, config.Rank, config.Size, e.Instance})
	if err == nil {
		first, err = wire.Receive[update](conn)
	}
	if err == nil && first.Version != version {
		err = wire.Violation("what answered is not a bootstrap of version %d", version)
	}
	if err == nil {
		link.Conn, err = conn.Detach()
	}
	if err != nil {
		conn.Drop()
		return link, first, err
	}
	config.Secret = located.Secret
	return link, first, nil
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
