package bootstrap

import (
	"fmt"
	"strings"
	"time"
)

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
