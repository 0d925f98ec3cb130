package bootstrap

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
)

// A host runs a meeting, on rank 0. It ends by itself, some time after the verdict.
type host struct {
	config   Config
	entry    directory.Entry // if there is a listing
	ctx      context.Context
	door     context.Context // ends when no more callers are wanted
	shutDoor context.CancelFunc
	tasks    sync.WaitGroup

	mu       sync.Mutex
	ip       netip.Addr // by which the others reach this host, once that is known
	guests   []*guest   // those who have not been told a verdict
	came     map[int]bool
	expected int // the largest size that any rank has claimed
	round    int
	parts    map[int][]byte // of this round
	verdict  *failure
	clash    bool // the ranks are misnumbered, so a seat that is taken does not mean that its caller has heard
	refusals int
	refusal  error
}

func newHost(ctx context.Context, config Config) *host {
	h := &host{config: config, ctx: ctx, came: make(map[int]bool), parts: make(map[int][]byte)}
	h.door, h.shutDoor = context.WithCancel(ctx)
	return h
}

// seat takes over the line, unless it returns an error.
func (h *host) seat(l line, a arrival) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	taken := h.came[a.Rank]
	if h.round > 0 || (taken && h.verdict != nil && !h.clash) {
		return errUnderWay
	}
	h.came[a.Rank], h.expected = true, max(h.expected, a.Size)
	g := h.serve(l, a.Rank)
	g.tell(encode(notice{Version: version, Roll: h.roll()}))
	h.guests = append(h.guests, g)

	switch {
	case h.verdict != nil:
		h.conclude(h.verdict)
	case a.Size != h.config.Size:
		h.clash = true
		h.fail(errs.New(errs.ErrRange, "rank %d has a size of %d, and rank 0 a size of %d", a.Rank, a.Size, h.config.Size))
	case taken:
		h.clash = true
		h.fail(errs.New(errs.ErrExists, "two processes have rank %d", a.Rank))
	case h.ip.IsValid():
		g.tell(encode(notice{RootIP: h.ip}))
	case !ipOf(l.LocalAddr()).IsLoopback() || len(h.came) == h.config.Size:
		// A caller on this host may have come by loopback, which is no use to those elsewhere.
		h.ip = ipOf(l.LocalAddr())
		h.tellAll(encode(notice{RootIP: h.ip}))
	}
	return nil
}

// hear takes a rank's report, or the error that came in its place.
func (h *host) hear(rank int, r report, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch _, again := h.parts[rank]; {
	case h.verdict != nil:
	case err != nil:
		h.fail(lost(rank, err))
	case r.Failure != nil:
		h.conclude(r.Failure.blame(rank))
	case r.Leaving == timedOut:
		h.conclude(timeout("%s", h.roll()))
		h.shutDoor() // the absent have had their time
	case r.Leaving == cancelled:
		h.fail(errs.New(errs.ErrPeerLost, "%w", gaveUp(rank)))
	case r.Leaving != "":
		h.fail(errs.New(errs.ErrPeerLost, "rank %d left the meeting", rank))
		if rank == 0 {
			h.shutDoor() // its caller has given no cause that is worth the wait, and may be panicking
		}
	case again || len(r.Contribution) > MaxContribution:
		h.fail(errs.New(errs.ErrProtocol, "rank %d sent a contribution too many, or too large", rank))
	default:
		h.parts[rank] = r.Contribution
		if len(h.parts) == h.config.Size {
			h.finishRound()
		}
	}
}

func (h *host) finishRound() {
	notices := make([]notice, h.config.Size, h.config.Size+1)
	for rank, part := range h.parts {
		notices[rank].Agreed = &report{Contribution: part}
	}
	clear(h.parts)
	h.round++
	h.tellAll(encode(append(notices, notice{Roll: h.roll()})...))
}

func (h *host) fail(err error) { h.conclude(failureOf(err, maxText)) }

// conclude tells the verdict to those who are here. They fail at once, so the user sees the cause and a
// launcher can stop the job. Only rank 0 stays on, for the rest: if it left, each would wait out its whole
// timeout and then blame rank 0.
func (h *host) conclude(verdict *failure) {
	h.verdict = verdict
	h.tellAll(encode(notice{Verdict: verdict}))
	for _, g := range h.guests {
		close(g.outbox)
	}
	h.guests = nil
	if len(h.came) == h.expected {
		h.shutDoor()
	}
}

func (h *host) tellAll(notices []byte) {
	for _, g := range h.guests {
		g.tell(notices)
	}
}

// noteRefusal keeps the cause that most likely concerns a rank, rather than a stranger.
func (h *host) noteRefusal(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refusals++
	if !errors.Is(h.refusal, errs.ErrDenied) {
		h.refusal = cause
	}
}
