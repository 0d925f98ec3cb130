package nixl

import (
	"container/list"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/procmaps"
	"github.com/ferry-xfer/ferry/internal/engine"
	pieces "github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// A registry is the table of an agent's own registrations.
type registry struct {
	table
	retained
}

// ownership is what an agent keeps of an entry of its own.
type ownership struct {
	holds       holds
	share       *engine.Share      // or nil
	sharedSince uint64             // an edition
	told        bool               // metadata has had the share's key
	leanedOn    bool               // it has been found around a view that was being settled
	retainedAt  *list.Element      // or nil
	conditions  []region.Condition // of its own registrations
}

// isShared reports whether the entry is registered for peers to reach.
func (e *entry) isShared() bool { return e.share != nil && e.holds.backends()&Networked != 0 }

// A Registration is what one call registers.
type Registration struct {
	Kind Kind
	Rows []Row
	// These two are nil, or have an element for each row. A row's conditions may be nil, and are read until it has gone.
	Texts      []string
	Conditions [][]region.Condition
	Backends   Backends
}

// Register registers all of the rows or none. Memory that a networked back end has can be read by whoever has the
// metadata, and written unless it is mapped read-only.
func (a *Agent) Register(r Registration) error {
	if r.Texts == nil {
		r.Texts = make([]string, len(r.Rows))
	}
	if r.Backends == 0 {
		return errs.New(errs.ErrRange, "a registration needs a back end")
	}
	var maps procmaps.Reader
	defer maps.Close()
	made := make([]*entry, 0, len(r.Rows))
	for i, row := range r.Rows {
		e, err := a.open(r.Kind, row, r.Texts[i], &maps)
		if err == nil {
			made = append(made, e)
			if r.Backends&Networked != 0 && r.Kind.isMemory() {
				e.share, err = a.share(e)
			}
		}
		if err != nil {
			return errors.Join(fmt.Errorf("descriptor %d, %v %v: %w", i, r.Kind, row, err), closeEntries(made))
		}
	}
	spare, err := a.enter(made, r)
	if err := closeEntries(spare); err != nil { // not returned, since an error says that nothing has been registered
		a.log.Warn("a spare region could not be closed", "cause", err)
	}
	return err
}

func (a *Agent) share(e *entry) (*engine.Share, error) {
	return a.engine.Share(pieces.Range(e.region.Region, 0, e.region.Size), engine.ShareOptions{Readable: true, Writable: e.region.Writable})
}

// enter adds the entries, and returns those that it does not need. A repeated registration only holds the first one,
// so that the lists and metadata made for either last until both have gone.
func (a *Agent) enter(made []*entry, asked Registration) (spare []*entry, err error) {
	r := &a.local
	r.mu.Lock()
	defer r.mu.Unlock()
	r.edition++
	if err := a.shareEarlier(made); err != nil {
		return made, err
	}
	for i, e := range made {
		e.sharedSince = r.edition
		if earlier := r.earlier(e); earlier != nil {
			spare, e = append(spare, e), earlier
		}
		if e.holds.backends() == 0 {
			r.add(e)
		}
		if asked.Conditions != nil && asked.Conditions[i] != nil {
			e.conditions = asked.Conditions[i]
		}
		e.region.Require(e.conditions)
		e.holds.add(asked.Backends, 1)
		e.edition = r.edition
		if e.share == nil || e.isShared() {
			r.dropRetained(e)
		}
	}
	return spare, nil
}

// earlier returns the entry that e repeats, or nil.
func (r *registry) earlier(e *entry) *entry {
	if same := r.latest(e.kind, e.Row); same != nil && same.source == e.source {
		return same
	}
	return r.retainedLike(e)
}

// shareEarlier gives a share to each entry that lacks one and is repeated by one that has, or else to none.
func (a *Agent) shareEarlier(made []*entry) (err error) {
	var shared []*entry
	for _, e := range made {
		earlier := a.local.earlier(e)
		if e.share == nil || earlier == nil || earlier.share != nil {
			continue
		}
		earlier.share, err = a.share(earlier)
		if err != nil {
			for _, undone := range shared {
				undone.takeShare().Close()
			}
			return err
		}
		shared, earlier.sharedSince = append(shared, earlier), a.local.edition
	}
	return nil
}

func (e *entry) takeShare() (s *engine.Share) {
	s, e.share, e.told = e.share, nil, false
	return s
}

// Deregister undoes one registration of each row with each of the back ends or, if none is named, with each that has
// it. It reports for each row whether no registration of it is left. Once it returns, nothing touches what is no
// longer registered, and no peer what no networked back end has: transfers that still need it fail.
func (a *Agent) Deregister(kind Kind, rows []Row, from Backends) (gone []bool, err error) {
	var ended ending
	gone = make([]bool, len(rows))
	a.local.mu.Lock()
	a.local.edition++
	for i, row := range rows {
		if !a.local.leave(kind, row, from, &ended) {
			err = notRegistered(i, kind, row)
		}
		gone[i] = a.local.latest(kind, row) == nil
	}
	err = errors.Join(err, a.local.trim())
	a.local.mu.Unlock()
	return gone, errors.Join(err, ended.close())
}

// leave takes each back end's hold from the oldest entry that has one, and reports whether all had.
func (r *registry) leave(kind Kind, row Row, from Backends, ended *ending) bool {
	same := r.at(kind, row)
	if len(same) == 0 {
		return false
	}
	if from == 0 {
		from = same[0].holds.backends()
	}
	var changed []*entry
	for i := 0; i < len(same) && from != 0; i++ {
		if had := same[i].holds.backends() & from; had != 0 {
			same[i].holds.add(had, -1)
			changed, from = append(changed, same[i]), from&^had
		}
	}
	for _, e := range changed {
		if e.holds.backends() == 0 {
			r.remove(e)
			e.conditions = nil
		}
		r.settleAround(e, ended)
	}
	return from == 0
}

func notRegistered(index int, kind Kind, row Row) error {
	return errs.New(errs.ErrNotFound, "descriptor %d, %v %v, is not exactly one that is registered with those back ends", index, kind, row)
}

// An ending is what is left to close once the table's lock has been let go, since closing waits for chunks.
type ending struct {
	shares  []*engine.Share
	entries []*entry
}

func (x *ending) close() error {
	for _, s := range x.shares {
		s.Close()
	}
	return closeEntries(x.entries)
}

func closeEntries(entries []*entry) (err error) {
	for _, e := range entries {
		err = errors.Join(err, e.region.Close())
	}
	return err
}
