package weights

// Followers returns how many subscribers rank 0 is tracking.
func Followers(p *Publisher) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.rank0.joined)
}
