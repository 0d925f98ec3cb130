package conn

import (
	"context"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/fdlimit"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A grower is the [transport.Grower] of a Streamer's link. Only the agent that dialed the link can open a connection, since the
// other may have no way to reach it.
type grower struct {
	streamer transport.Streamer
	setup    *setup
	room     atomic.Int32 // for more lanes
}

func newGrower(t transport.Streamer, s *setup, link *transport.Link) transport.Grower {
	if link.MaxLanes <= len(link.Lanes) {
		return nil
	}
	g := &grower{streamer: t, setup: s}
	g.room.Store(int32(link.MaxLanes - len(link.Lanes)))
	return g
}

func (g *grower) Dials() bool { return g.setup.dialing }

var errNoMoreLanes = errs.New(errs.ErrLimit, "the link has all the lanes that it may have")

// withRoom calls add if the link has room for another lane, which it keeps unless add fails.
func (g *grower) withRoom(add func() error) error {
	err := errNoMoreLanes
	if g.room.Add(-1) >= 0 {
		err = add()
	}
	if err != nil {
		g.room.Add(1)
	}
	return err
}

// Dial takes three round trips.
func (g *grower) Dial(ctx context.Context) (lane transport.Lane, err error) {
	ctx, cancel := context.WithTimeout(ctx, g.setup.manager.timeout())
	defer cancel()
	err = g.withRoom(func() error {
		if !fdlimit.HasRoom() {
			return errs.New(errs.ErrLimit, "the process has no file descriptor to spare for another lane")
		}
		conn, err := g.setup.dial(ctx)
		if err != nil {
			return err
		}
		_, err = wire.Receive[wire.Ready](conn)
		if err == nil {
			_, err = conn.Detach()
		}
		if err == nil {
			err = wire.Send(conn, wire.Ready{})
		}
		if err != nil {
			conn.Drop()
			return err
		}
		lane = g.streamer.Lane(conn.Conn)
		return nil
	})
	return lane, err
}

func (g *grower) Accept(take, discard func(transport.Lane)) (stop func()) {
	return g.setup.manager.expectStreams(g.setup, func(ctx context.Context, conn *handshake.Conn, caller *fdlimit.Conn) error {
		ready := false
		err := g.withRoom(func() error {
			if err := caller.Reserve(); err != nil {
				return err
			}
			stream, finish, err := detachUntilDone(ctx, conn)
			if err != nil {
				return err
			}
			ready = true
			err = wire.Send(stream, wire.Ready{})
			if err == nil {
				_, err = wire.Receive[wire.Ready](stream)
			}
			if err := finish(err); err != nil {
				discard(g.streamer.Lane(stream))
				return err
			}
			take(g.streamer.Lane(stream))
			return nil
		})
		if err != nil && !ready {
			return conn.Refuse(err)
		}
		return err
	})
}
