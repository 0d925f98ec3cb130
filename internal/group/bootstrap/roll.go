package bootstrap

import (
	"fmt"
	"strings"
	"time"
)

// maxNamed keeps a roll short, however many ranks are missing.
const maxNamed = 16

// callRoll keeps every rank able to say whom the meeting was waiting for, should its own deadline pass first.
func (h *host) callRoll() {
	ticker := time.NewTicker(rollInterval(h.config.Size))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-h.door.Done():
			return
		}
		h.mu.Lock()
		roll := encode(notice{Roll: h.roll()})
		for _, g := range h.guests {
			if len(g.outbox) == 0 {
				g.tell(roll)
			}
		}
		h.mu.Unlock()
	}
}

func (h *host) currentRoll() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.roll()
}

func (h *host) roll() string {
	if len(h.came) >= h.config.Size {
		return fmt.Sprintf("%s did not finish step %d", missingFrom(h.parts, h.config.Size), h.round+1)
	}
	roll := missingFrom(h.came, h.config.Size) + " never came"
	if h.refusals > 0 {
		roll += fmt.Sprintf("; rank 0 refused %d of its callers (%.200s)", h.refusals, h.refusal)
	}
	return roll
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
