package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Gather is rank 0's side of a meeting that is not all or nothing. It hands over the connection of each rank that
// calls [Attend], one at a time, and returns when all have come or the timeout has passed. absent then names the rest.
func Gather(ctx context.Context, config Config, arrived func(rank int, conn net.Conn)) (absent, err error) {
	if err := config.prepare(); err != nil || config.Size == 1 {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	s := newServer(waiting, config)
	s.connected[0] = true
	s.take = func(link connection, a hello) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case a.Size != config.Size:
			return wire.Violation("rank %d has a size of %d, and rank 0 a size of %d", a.Rank, a.Size, config.Size)
		case s.connected[a.Rank]:
			return errs.New(errs.ErrBusy, "two processes have rank %d", a.Rank)
		}
		if err := wire.Send(link, update{Version: version}); err != nil {
			return err
		}
		s.connected[a.Rank] = true
		arrived(a.Rank, link)
		if len(s.connected) == config.Size {
			cancel()
		}
		return nil
	}
	listener, withdraw, err := s.listen()
	if err != nil {
		return nil, fmt.Errorf("rank 0 cannot listen at %s: %w", config.Root, err)
	}
	defer withdraw()
	s.tasks.Go(func() { s.accept(listener) })
	<-waiting.Done()
	_ = listener.Close()
	s.tasks.Wait()
	if len(s.connected) < config.Size {
		return errors.New(s.status()), context.Cause(ctx)
	}
	return nil, nil
}

// Attend dials a rank 0 that calls [Gather], until it is there or the timeout has passed.
func Attend(ctx context.Context, config Config) (net.Conn, error) {
	if err := config.prepare(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	link, _, err := connect(ctx, &config)
	return link, err
}

func (c *Config) prepare() (err error) {
	err = c.check()
	if err == nil && c.Size > 1 {
		c.policy, err = handshake.NewPolicy(c.TLS, c.Encryption)
	}
	return err
}
