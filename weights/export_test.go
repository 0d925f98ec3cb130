package weights

import "context"

// Followers returns how many subscribers rank 0 is tracking.
func Followers(p *Publisher) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.rank0.joined)
}

// HasTracker reports whether a subscriber is attached to rank 0.
func HasTracker(s *Subscriber) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tracker != nil
}

// Landed returns how many bytes a subscriber can relay.
func Landed(s *Subscriber) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.landing.relay == nil {
		return 0
	}
	return s.landing.relay.landed
}

// Watch asks a relay for the version that it wants, as if by an offer from some turns of the relay ago. It returns the first answer.
func Watch(ctx context.Context, s, relay *Subscriber, turnsAgo int) error {
	relay.mu.Lock()
	to, v := link{relay.self, relay.status.Turn - turnsAgo}, relay.status.Wants
	relay.mu.Unlock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	peer, err := s.connect(ctx, to.Ticket)
	if err == nil {
		_, _, err = s.awaitLanded(ctx, s.watch(ctx, cancel, peer, to, v), 0)
	}
	return err
}
