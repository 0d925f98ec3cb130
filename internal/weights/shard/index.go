package shard

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// An Index says which sources hold which boxes of each tensor. It never changes.
type Index struct {
	sizes   []int64
	entries map[string][]entry
}

// An entry says that a name is one of a set's tensors.
type entry struct {
	set    *nameSet
	tensor int64
}

// A nameSet is the names of a group, and every source that has a group of just those names.
type nameSet struct {
	id      int
	first   string
	tensors int64
	groups  []sourceGroup
}

type sourceGroup struct {
	*form
	source int
	offset int64
}

// NewIndex reads the sources' manifests, which it does not trust. An empty one is a source that is gone. Sources may hold the
// same boxes or overlap in any way, but must agree on each tensor's dtype and shape.
func NewIndex(manifests [][]byte) (*Index, error) {
	b := indexBuilder{Index: &Index{make([]int64, len(manifests)), make(map[string][]entry)}, sets: make(map[string]*nameSet)}
	for source, manifest := range manifests {
		if len(manifest) == 0 {
			continue
		}
		if err := b.addSource(source, manifest); err != nil {
			return nil, err
		}
	}
	return b.Index, nil
}

type indexBuilder struct {
	*Index
	sets   map[string]*nameSet // by their deflated names
	budget nameBudget
}

func (b *indexBuilder) addSource(source int, manifest []byte) error {
	malformed := func(err error) error {
		return errs.New(errs.ErrRange, "the manifest of source %d is malformed: %w", source, err)
	}
	d := decoder{rest: manifest}
	for range d.count() {
		f, err := d.form()
		if err != nil {
			return malformed(err)
		}
		g := sourceGroup{f, source, b.sizes[source]}
		set, err := b.addGroup(g, d.bytes())
		if errors.Is(err, errMalformed) {
			return malformed(err)
		} else if err != nil {
			return err
		}
		if f.size() > (MaxBytes-g.offset)/set.tensors {
			return malformed(errMalformed)
		}
		b.sizes[source] += f.size() * set.tensors
	}
	if d.err != nil || len(d.rest) > 0 {
		return malformed(errMalformed)
	}
	return nil
}

func (b *indexBuilder) addGroup(g sourceGroup, names []byte) (_ *nameSet, err error) {
	set := b.sets[string(names)]
	if set != nil {
		set.groups = append(set.groups, g)
		return set, g.checkAgrees(set.first, set.groups[0])
	}
	set = &nameSet{id: len(b.sets), groups: []sourceGroup{g}}
	b.sets[string(names)] = set
	set.tensors, err = decodeNames(names, func(name string, tensor int64) error {
		if set.first == "" {
			set.first = name
		}
		b.entries[name] = append(b.entries[name], entry{set, tensor})
		if err := g.checkAgrees(name, b.entries[name][0].set.groups[0]); err != nil {
			return err
		}
		return b.budget.spend(name)
	})
	return set, err
}

func (g sourceGroup) checkAgrees(name string, other sourceGroup) error {
	if g.dtype != other.dtype || !slices.Equal(g.shape, other.shape) {
		return tensorError(name, "%v, but %v", other, g)
	}
	return nil
}

func (g sourceGroup) String() string {
	return fmt.Sprintf("source %d has it as %s %v", g.source, g.dtype, g.shape)
}

// Size returns the number of a source's packed bytes.
func (x *Index) Size(source int) int64 { return x.sizes[source] }

// Tensors returns all that any source names, sorted by name.
func (x *Index) Tensors() []Tensor {
	tensors := make([]Tensor, 0, len(x.entries))
	for name, entries := range x.entries {
		g := entries[0].set.groups[0]
		tensors = append(tensors, Tensor{name, g.dtype, slices.Clone(g.shape)})
	}
	slices.SortFunc(tensors, func(a, b Tensor) int { return strings.Compare(a.Name, b.Name) })
	return tensors
}

// CheckTies refuses a layout that ties names which the sources hold apart, since their bytes may differ.
func (x *Index) CheckTies(l *Layout) error {
	for span := range l.Spans() {
		if len(span.Names) == 1 {
			continue
		}
		names := slices.DeleteFunc(slices.Clone(span.Names), func(name string) bool { return x.entries[name] == nil })
		for i := 1; i < len(names); i++ {
			if !slices.Equal(x.placesOf(names[0]), x.placesOf(names[i])) {
				return tensorError(names[0], "it is tied to %q here, but they are published apart and may differ: untie them, or leave one out", names[i])
			}
		}
	}
	return nil
}

// placesOf leaves out the sources that have no bytes of a tensor.
func (x *Index) placesOf(name string) []entry {
	return slices.DeleteFunc(slices.Clone(x.entries[name]), func(e entry) bool {
		return !slices.ContainsFunc(e.set.groups, func(g sourceGroup) bool { return len(g.boxes) > 0 })
	})
}

// missing returns the error for a name that no source has. Most such names differ from a source's by a prefix, as "module.".
func (x *Index) missing(name string) error {
	hint := ""
	for other := range x.entries {
		if (strings.HasSuffix(other, "."+name) || strings.HasSuffix(name, "."+other)) && (hint == "" || other < hint) {
			hint = other
		}
	}
	if hint != "" {
		return errs.New(errs.ErrNotFound, "tensor %q is not published, though %q is", name, hint)
	}
	return errs.New(errs.ErrNotFound, "tensor %q is not among the %d that are published", name, len(x.entries))
}
