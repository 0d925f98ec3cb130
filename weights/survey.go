package weights

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const (
	// A survey looks at its answers every surveyStep, so a frozen member costs it no more than that if another will do.
	surveyStep  = 100 * time.Millisecond
	surveyLimit = 3 * time.Second
)

// survey looks for subscribers that have a whole version: the tracker's, or with none the newest. One with the same layout is enough.
// Otherwise it takes one of each layout, and reshards from them as from a publisher's ranks.
func (f *fetch) survey(parent context.Context, offered stamp) route {
	ctx, stop := f.until(parent, func() bool { return f.offer.Version != offered })
	defer stop()
	s := f.scan(ctx)
	defer s.close()
	s.round()
	f.mu.Lock()
	roster := make(map[string]contact)
	for _, c := range f.roster {
		roster[c.ID] = c
	}
	f.mu.Unlock()

	holders := make(map[stamp][]*sighting)
	everyone := false // it is worth asking those with other layouts
	for start := clock.Now(); ctx.Err() == nil; {
		for _, c := range roster {
			if c.ID != f.self.ID && (everyone || c.Layout == f.self.Layout) {
				s.probe(c.Ticket)
			}
		}
		if (s.idle() && (everyone || offered == none)) || clock.Now()-start > surveyLimit {
			break
		}
		for seen := range s.sightings(surveyStep) {
			f.note(seen, offered, holders)
			for _, c := range seen.Roster {
				roster[c.ID] = c
				if c.ID != f.self.ID && c.Layout == f.self.Layout {
					s.probe(c.Ticket)
				}
			}
		}
		// An older version will do only once everyone has been asked for a newer one.
		versions := slices.SortedFunc(maps.Keys(holders), func(a, b stamp) int { return cmp.Compare(b.Time, a.Time) })
		if !everyone {
			versions = versions[:min(1, len(versions))]
		}
		for _, v := range versions {
			if enough := f.cover(holders[v]); enough != nil {
				f.adopt(roster)
				return route{version: v, holders: enough}
			}
		}
		if everyone && s.idle() {
			break
		}
		everyone = offered != none || len(holders) > 0
	}
	return route{again: ctx.Err() != nil}
}

func (f *fetch) note(seen *sighting, offered stamp, holders map[stamp][]*sighting) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, v := range seen.Whole {
		if seen.ID != f.self.ID && f.accepts(v) && (offered == none || v == offered) && !slices.Contains(f.avoid, seen.ID) {
			holders[v] = append(holders[v], seen)
		}
	}
}

// cover returns some holders that have all of the subscriber's bytes between them, or nil.
func (f *fetch) cover(holders []*sighting) []*sighting {
	byLayout := make(map[string]*sighting)
	for _, i := range rand.Perm(len(holders)) { // so that those that join together read from different ones
		byLayout[holders[i].Layout] = holders[i]
	}
	if same := byLayout[f.self.Layout]; same != nil {
		return []*sighting{same}
	}
	holders = slices.Collect(maps.Values(byLayout))
	if _, err := f.plan(manifestsOf(holders)); err != nil {
		f.cause = because(errs.New(errs.ErrRevoked, "only subscribers have the version now, and they cannot supply these shards"), err)
		return nil
	}
	return holders
}

func manifestsOf(holders []*sighting) (manifests [][]byte) {
	for _, holder := range holders {
		manifests = append(manifests, holder.Manifest)
	}
	return manifests
}

// adopt gives a subscriber that has met no tracker a roster, so that others can join through it.
func (f *fetch) adopt(roster map[string]contact) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.roster == nil {
		f.roster = slices.Collect(maps.Values(roster))
	}
}
