package conn

import (
	"context"
	"net"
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

// newGrower takes the number of rails, or zero unless there are several.
func newGrower(t transport.Streamer, s *setup, link *transport.Link, rails int) transport.Grower {
	if link.MaxLanes <= len(link.Lanes) {
		return nil
	}
	g := &grower{streamer: t, setup: s}
	room := link.MaxLanes - len(link.Lanes)
	if rails > 0 {
		room += max(room, rails) // for rails that come back once the others have taken all
	}
	g.room.Store(int32(room))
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
	err = g.withRoom(func() (err error) {
		if !fdlimit.HasRoom() {
			return errs.New(errs.ErrLimit, "the process has no file descriptor to spare for another lane")
		}
		if g.setup.load == nil {
			lane, err = g.dial(ctx, g.setup.connect)
			return err
		}
		rail, patience, report := g.setup.load.Take()
		lane, err = g.dial(ctx, func(ctx context.Context) (net.Conn, error) { return dialRail(ctx, rail, patience) })
		if ctx.Err() == nil { // the end of the link says nothing of this rail
			report(err == nil)
		}
		return err
	})
	return lane, err
}

func (g *grower) dial(ctx context.Context, connect connectFunc) (transport.Lane, error) {
	ctx, cancel := context.WithTimeout(ctx, g.setup.manager.timeout())
	defer cancel()
	conn, err := g.setup.dial(ctx, connect)
	if err != nil {
		return nil, err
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
		return nil, err
	}
	return g.streamer.Lane(conn.Conn), nil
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
