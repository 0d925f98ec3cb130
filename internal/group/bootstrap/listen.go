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
	// spareHandshakes may be in progress, beside one for each rank.
	spareHandshakes = 256
	// acceptPause follows a failed accept, which usually means that descriptors have run out.
	acceptPause = 50 * time.Millisecond
	// duplicateTimeout is how long a rank 0 that cannot listen looks for another
	// rank 0.
	duplicateTimeout = 2 * time.Second
)

// errUnderWay makes a client try again: it is most likely early for the next
// bootstrap at this root.
var errUnderWay = errs.New(errs.ErrBusy, "an earlier bootstrap has not ended")

// startServer starts the server, and returns rank 0's own connection to it.
func startServer(ctx context.Context, config Config) (*server, connection, update, error) {
	s := newServer(ctx, config)
	listener, withdraw, err := s.listen()
	if err != nil && config.Listing != nil {
		s.stopAccepting()
		return nil, connection{}, update{}, fmt.Errorf("rank 0 cannot be listed as %q: %w", config.Root, err)
	} else if err != nil {
		s.stopAccepting()
		// If another rank 0 has the address, connecting to it lets every rank know.
		ctx, cancel := context.WithTimeout(ctx, duplicateTimeout)
		defer cancel()
		if link, first, connectErr := connectOnce(ctx, &config); connectErr == nil {
			return nil, link, first, nil
		}
		return nil, connection{}, update{}, fmt.Errorf("rank 0 cannot listen at %s: %w", config.Root, err)
	}
	near, far := net.Pipe()
	_ = s.admit(connection{far, far}, hello{Version: version, Size: config.Size}) // the first client is always admitted
	s.tasks.Go(s.broadcastStatus)
	if listener != nil {
		s.tasks.Go(func() { s.accept(listener) })
		s.tasks.Go(func() {
			<-s.accepting.Done()
			_ = listener.Close()
			withdraw()
		})
	}
	return s, connection{near, near}, update{Status: "rank 0 had only just begun"}, nil
}

func (s *server) listen() (listener net.Listener, withdraw func(), err error) {
	address, listing := s.config.Root, s.config.Listing
	switch {
	case s.config.Size == 1:
		return nil, nil, nil
	case listing != nil:
		address = listing.listenAddress()
	case s.config.network() == "unix":
		socketdir.RemoveIfDead(address)
	default:
		address = listenAddress(address)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err = config.Listen(s.accepting, s.config.network(), address)
	if err == nil && !ipOf(listener.Addr()).IsUnspecified() {
		s.ip = ipOf(listener.Addr())
	}
	if err != nil || listing == nil {
		return listener, func() {}, err
	}
	s.entry = s.config.describe()
	if s.entry.Key != nil {
		s.config.Secret = s.entry.Key
	}
	withdraw, err = listing.publish(s.accepting, s.entry, listener.Addr())
	if err != nil {
		_ = listener.Close()
	}
	return listener, withdraw, err
}

// accept bounds the handshakes by dropping the oldest. An unauthenticated
// client thus keeps nobody waiting, and a rank that is dropped dials again.
func (s *server) accept(listener net.Listener) {
	cancels := make([]context.CancelFunc, s.config.Size+spareHandshakes)
	for next := 0; s.accepting.Err() == nil; {
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			s.recordRefusal(err)
			clock.Sleep(s.accepting, acceptPause)
			continue
		}
		if cancels[next] != nil {
			cancels[next]()
		}
		ctx, cancel := context.WithCancel(s.accepting)
		cancels[next], next = cancel, (next+1)%len(cancels)
		s.tasks.Go(func() {
			defer cancel()
			if err := s.authenticate(ctx, raw); errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrProtocol) {
				s.recordRefusal(fmt.Errorf("from %v: %w", ipOf(raw.RemoteAddr()), err))
			}
		})
	}
}

func (s *server) authenticate(ctx context.Context, raw net.Conn) error {
	conn, err := handshake.Accept(ctx, raw, s.config.policy, s.findKey)
	if err != nil {
		return err
	}
	a, err := wire.Receive[hello](conn)
	switch {
	case err != nil:
	case a.Version != version:
		err = wire.Violation("the client speaks bootstrap version %d, and rank 0 speaks %d", a.Version, version)
	case a.Rank < 0 || a.Rank >= a.Size || a.Size > MaxSize:
		err = wire.Violation("the client claims rank %d of %d", a.Rank, a.Size)
	case a.Instance != s.entry.Instance:
		err = errs.New(errs.ErrBusy, "another bootstrap has that address now")
	default:
		_, err = conn.Detach()
		if err == nil {
			err = s.take(connection{conn.Conn, raw}, a)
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

func (s *server) findKey(kind, _ string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch want := s.config.credential(); {
	case s.round > 0: // and the next bootstrap may have another secret
		return nil, errUnderWay
	case kind != want.Kind && want.Kind == handshake.Local:
		return nil, errs.New(errs.ErrDenied, "rank 0 has no secret: set FERRY_SECRET there too")
	case kind != want.Kind:
		return nil, errs.New(errs.ErrDenied, "rank 0 admits ranks by %s", want.Kind)
	default:
		return want.Key, nil
	}
}
