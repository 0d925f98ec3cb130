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
	matcher      *tagged.Matcher
	hosts        []int // by rank in the joined group
	ranksPerCore []int // by host
}

func (w *world) newGroup(comm *tagged.Comm, id uint64, rank int) *Group {
	g := &Group{world: w, comm: comm, id: id, rank: rank, exchange: comm.NewExchange()}
	var seen []int
	oversubscribed := false
	for _, member := range comm.Members() {
		host := w.hosts[member]
		if !slices.Contains(seen, host) {
			seen = append(seen, host)
		}
		g.hosts = append(g.hosts, slices.Index(seen, host))
		oversubscribed = oversubscribed || w.ranksPerCore[host] > 1
	}
	g.team = collective.New(g.exchange, rank, g.hosts, oversubscribed, make([]byte, collective.ScratchSize))
	return g
}

// abandon undoes a join that has failed.
func (w *world) abandon() error {
	err := w.closeAgent()
	if w.matcher != nil {
		w.matcher.Abandon()
	}
	return err
}

func (w *world) closeAgent() error {
	if w.agent == nil {
		return nil
	}
	return w.agent.Close()
}
