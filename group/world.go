package group

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
)

// A world is what a joined group shares with all that are split from it.
type world struct {
	agent        *engine.Agent
	office       *tagged.Office
	hosts        []int // by rank in the joined group
	ranksPerCore []int // by host
}

func (w *world) newGroup(box *tagged.Box, id uint64, rank int) *Group {
	g := &Group{world: w, box: box, id: id, rank: rank, exchange: box.NewExchange()}
	var seen []int
	crowded := false
	for _, member := range box.Members() {
		host := w.hosts[member]
		if !slices.Contains(seen, host) {
			seen = append(seen, host)
		}
		g.hosts = append(g.hosts, slices.Index(seen, host))
		crowded = crowded || w.ranksPerCore[host] > 1
	}
	g.team = collective.New(g.exchange, rank, g.hosts, crowded, make([]byte, collective.ScratchSize))
	return g
}

// abandon undoes a join that has failed.
func (w *world) abandon() error {
	err := w.closeAgent()
	if w.office != nil {
		w.office.Abandon()
	}
	return err
}

func (w *world) closeAgent() error {
	if w.agent == nil {
		return nil
	}
	return w.agent.Close()
}
