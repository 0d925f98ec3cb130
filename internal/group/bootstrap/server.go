package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A server runs the bootstrap, on rank 0. It ends by itself, some time after it
// has sent the outcome.
type server struct {
	config        Config
	entry         directory.Entry // if there is a listing
	ctx           context.Context
	accepting     context.Context // ends when no more clients are wanted
	stopAccepting context.CancelFunc
	tasks         sync.WaitGroup
	take          func(connection, hello) error // admit, or Gather's own

	mu          sync.Mutex
	ip          netip.Addr    // by which the others reach this host, once that is known
	clients     []*clientConn // those that have not been sent an outcome
	connected   map[int]bool
	expected    int // the largest size that any rank has claimed
	round       int
	parts       map[int][]byte // of this round
	outcome     *failure
	misnumbered bool // the ranks are misnumbered, so a rank that has connected before may be another process, which has not heard
	refusals    int
	refusal     error
}

func newServer(ctx context.Context, config Config) *server {
	s := &server{config: config, ctx: ctx, connected: make(map[int]bool), parts: make(map[int][]byte)}
	s.accepting, s.stopAccepting = context.WithCancel(ctx)
	s.take = s.admit
	return s
}

// admit takes over the connection, unless it returns an error.
func (s *server) admit(link connection, a hello) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.connected[a.Rank]
	if s.round > 0 || (taken && s.outcome != nil && !s.misnumbered) {
		return errUnderWay
	}
	s.connected[a.Rank], s.expected = true, max(s.expected, a.Size)
	client := s.serve(link, a.Rank)
	client.send(encode(update{Version: version, Status: s.status()}))
	s.clients = append(s.clients, client)

	switch {
	case s.outcome != nil:
		s.conclude(s.outcome)
	case a.Size != s.config.Size:
		s.misnumbered = true
		s.fail(errs.New(errs.ErrRange, "rank %d has a size of %d, and rank 0 a size of %d", a.Rank, a.Size, s.config.Size))
	case taken:
		s.misnumbered = true
		s.fail(errs.New(errs.ErrExists, "two processes have rank %d", a.Rank))
	case s.ip.IsValid():
		client.send(encode(update{RootIP: s.ip}))
	case !ipOf(link.LocalAddr()).IsLoopback() || len(s.connected) == s.config.Size:
		// A client on this host may have come by loopback, which is no use to those
		// elsewhere.
		s.ip = ipOf(link.LocalAddr())
		s.sendAll(encode(update{RootIP: s.ip}))
	}
	return nil
}

// handle takes a rank's report, or the error that came in its place.
func (s *server) handle(rank int, r report, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch _, again := s.parts[rank]; {
	case s.outcome != nil:
	case err != nil:
		s.fail(lost(rank, err))
	case r.Failure != nil:
		s.conclude(r.Failure.asOutcome(rank))
	case r.Leaving == timedOut:
		s.conclude(timeout("%s", s.status()))
		s.stopAccepting() // the absent have had their time
	case r.Leaving == cancelled:
		s.fail(errs.New(errs.ErrPeerLost, "%w", gaveUp(rank)))
	case r.Leaving != "":
		s.fail(errs.New(errs.ErrPeerLost, "rank %d left the bootstrap", rank))
		if rank == 0 {
			s.stopAccepting() // its caller has given no cause that is worth the wait, and may be panicking
		}
	case again || len(r.Contribution) > MaxContribution:
		s.fail(errs.New(errs.ErrProtocol, "rank %d sent a contribution too many, or too large", rank))
	default:
		s.parts[rank] = r.Contribution
		if len(s.parts) == s.config.Size {
			s.finishRound()
		}
	}
}

func (s *server) finishRound() {
	updates := make([]update, s.config.Size, s.config.Size+1)
	for rank, part := range s.parts {
		updates[rank].Agreed = &report{Contribution: part}
	}
	clear(s.parts)
	s.round++
	s.sendAll(encode(append(updates, update{Status: s.status()})...))
}

func (s *server) fail(err error) { s.conclude(failureOf(err, maxText)) }

// conclude sends the outcome to the connected ranks. They fail at once, so the
// user sees the cause and a launcher can stop the job. Rank 0 stays for the
// rest: if it left, each would wait out its whole timeout and then blame rank
// 0.
func (s *server) conclude(outcome *failure) {
	s.outcome = outcome
	s.sendAll(encode(update{Outcome: outcome}))
	for _, client := range s.clients {
		close(client.outbox)
	}
	s.clients = nil
	if len(s.connected) == s.expected {
		s.stopAccepting()
	}
}

func (s *server) sendAll(updates []byte) {
	for _, client := range s.clients {
		client.send(updates)
	}
}

// recordRefusal keeps the cause that most likely concerns a rank, rather than
// an unrelated client.
func (s *server) recordRefusal(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals++
	if !errors.Is(s.refusal, errs.ErrDenied) {
		s.refusal = cause
	}
}

// outboxSize is more than can be waiting for a rank that reads each round before it reports for the next.
const outboxSize = 8

// A clientConn is the server's end of a connection. Its outbox keeps a slow
// rank from holding up the others.
type clientConn struct {
	connection
	outbox chan []byte // closed after the outcome
}

func (client *clientConn) send(updates []byte) {
	select {
	case client.outbox <- updates:
	default:
		client.abort()
	}
}

// serve runs a connection until the rank closes it. Closing first could reset
// the connection, and lose the outcome.
func (s *server) serve(link connection, rank int) *clientConn {
	client := &clientConn{link, make(chan []byte, outboxSize)}
	s.tasks.Go(func() {
		for updates := range client.outbox {
			_, _ = client.Write(updates) // the reader sees a failure too, after the rank's last report
		}
		_ = client.SetReadDeadline(time.Now().Add(grace))
	})
	s.tasks.Go(func() {
		defer client.abort()
		defer context.AfterFunc(s.ctx, func() { _ = client.SetDeadline(time.Now().Add(grace)) })()
		for {
			r, err := wire.Receive[report](client)
			s.handle(rank, r, err)
			if err != nil {
				return
			}
		}
	})
	return client
}

// maxNamed keeps a status short, however many ranks are missing.
const maxNamed = 16

// broadcastStatus keeps every rank able to say who was missing, should its own
// deadline pass first.
func (s *server) broadcastStatus() {
	ticker := time.NewTicker(statusInterval(s.config.Size))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.accepting.Done():
			return
		}
		s.mu.Lock()
		status := encode(update{Status: s.status()})
		for _, client := range s.clients {
			if len(client.outbox) == 0 {
				client.send(status)
			}
		}
		s.mu.Unlock()
	}
}

func (s *server) currentStatus() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status()
}

func (s *server) status() string {
	if len(s.connected) >= s.config.Size {
		return fmt.Sprintf("%s did not finish step %d", missingFrom(s.parts, s.config.Size), s.round+1)
	}
	status := missingFrom(s.connected, s.config.Size) + " never came"
	if s.refusals > 0 {
		status += fmt.Sprintf("; rank 0 refused %d of its clients (%.200s)", s.refusals, s.refusal)
	}
	return status
}

func missingFrom[V any](present map[int]V, size int) string {
	var names []string
	for rank := 0; rank < size && len(names) < maxNamed; rank++ {
		if _, ok := present[rank]; !ok {
			names = append(names, fmt.Sprint("rank ", rank))
		}
	}
	if more := size - len(present) - len(names); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}
