package weights

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/digest"
)

// changes finds the chunks of a publisher that differ from the step before. Its digests never leave the process.
type changes struct {
	hasher
	live []int // the chunks that are not frozen

	// These have an element for each chunk.
	digests []digest.Sum
	steps   []int64 // at which it last changed
}

func newChanges(agent *ferry.Agent, m memory, cfg PublisherConfig) (*changes, error) {
	key, err := digest.NewKey(rand.Text())
	if err != nil {
		return nil, err
	}
	c := &changes{hasher: hasher{agent, m, key, cfg.HashStores}}
	c.digests, c.steps = make([]digest.Sum, m.chunks()), slices.Repeat([]int64{never}, m.chunks())
	promised := make(map[string]bool)
	for _, name := range cfg.Frozen {
		promised[name] = true
	}
	chunk := 0
	for span := range m.layout.Spans() {
		frozen := slices.ContainsFunc(span.Names, func(name string) bool { return promised[name] })
		for ; m.cuts[chunk] < span.Offset+span.Size; chunk++ {
			if !frozen {
				c.live = append(c.live, chunk)
			}
		}
	}
	return c, nil
}

// find returns the history as of a step. If it fails, the chunks that it has marked stay marked, so no change is forgotten.
func (c *changes) find(ctx context.Context, step int64) (history, error) {
	err := c.each(ctx, c.live, func(chunk int, sum digest.Sum) error {
		if sum == (digest.Sum{}) || sum != c.digests[chunk] {
			c.digests[chunk], c.steps[chunk] = sum, step
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for chunk := range c.steps {
		if c.steps[chunk] == never {
			c.steps[chunk] = step
		}
	}
	return historyOf(c.memory, c.steps), nil
}
