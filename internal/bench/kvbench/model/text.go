package model

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// Describe returns a line for the model and, unless its layers are all alike, one for each kind of them.
func (m Model) Describe() []string {
	var kinds []Layer
	counts := make(map[Layer]int)
	for _, layer := range m.Layers {
		counts[layer]++
		if counts[layer] == 1 {
			kinds = append(kinds, layer)
		}
	}
	if len(kinds) == 1 {
		return []string{fmt.Sprintf("%s: %d layers, %v, %s", m.Name, len(m.Layers), kinds[0], m.Type)}
	}
	lines := []string{fmt.Sprintf("%s: %d layers, %s", m.Name, len(m.Layers), m.Type)}
	for _, kind := range kinds {
		lines = append(lines, fmt.Sprintf("%d with %v", counts[kind], kind))
	}
	return lines
}

func (l Layer) String() string {
	var parts []string
	if l.Attention.Heads > 0 {
		parts = append(parts, l.Attention.String())
	}
	if l.State.Kind != "" {
		parts = append(parts, "the state of "+l.State.Kind)
	}
	if parts == nil {
		return "no cache of their own"
	}
	return strings.Join(parts, " and ")
}

func (a Attention) String() string {
	text := fmt.Sprintf("%d KV heads of %d", a.Heads, a.KeyDim)
	if a.Rank > 0 {
		text = fmt.Sprintf("a latent vector of %d", a.KeyDim)
	} else if a.ValueDim != a.KeyDim {
		text += fmt.Sprintf(" for keys and %d for values", a.ValueDim)
	}
	switch window := humanize.Comma(a.Reach.Window); {
	case a.Reach.Chunked:
		text += " in chunks of " + window + " tokens"
	case a.Reach.Window > 0:
		text += " in a window of " + window + " tokens"
	}
	if a.Compression > 1 {
		text += fmt.Sprintf(", another for every %d tokens", a.Compression)
	}
	if a.IndexBytes > 0 {
		text += fmt.Sprintf(" and an indexer's key of %d B", a.IndexBytes)
	}
	return text
}
