package engine

import (
	"context"
	"sync"

	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file validates the keys of all a peer's shares in one message, in the background. Otherwise each would cost a
// chunk as a frame: at its first use if it was not opened, and after every new link and queue reset.

// A validator is part of a peer. Its lock is taken last.
type validator struct {
	mu sync.Mutex
	// keyed are the remote regions with keys, until they close or their shares are seen to have ended. It has no more than
	// one message can name, so a program that never closes them leaks nothing.
	keyed   map[*region.Region]struct{}
	running bool
}

// keepValidated is for a remote region that has just been made.
func (p *Peer) keepValidated(r *region.Region) {
	if r.ShareKeys == nil || !p.agent.regTable.HasNICs() {
		return
	}
	v := &p.validator
	v.mu.Lock()
	if v.keyed == nil {
		v.keyed = make(map[*region.Region]struct{})
	}
	for other := range v.keyed {
		if len(v.keyed) < wire.MaxValidated {
			break
		}
		delete(v.keyed, other)
	}
	v.keyed[r] = struct{}{}
	v.mu.Unlock()
	if r.KeysValidated.Load() < p.epoch.Load() {
		p.validateSoon()
	}
}

func (v *validator) forget(r *region.Region) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.keyed, r)
}

// distrustKeys follows a new link or a queue's reset. The caller may hold any lock.
func (p *Peer) distrustKeys() {
	p.epoch.Add(1)
	p.validateSoon()
}

func (p *Peer) validateSoon() {
	v := &p.validator
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.running && len(v.keyed) > 0 {
		v.running = p.agent.tasks.Go(p.validate)
	}
}

// validate goes on until no keys are stale, or it has failed and no link has come since.
func (p *Peer) validate() {
	for failedIn := uint64(0); ; {
		epoch, stale := p.staleKeys(failedIn)
		if stale == nil {
			return
		}
		ids := make([]uint64, len(stale))
		for i, r := range stale {
			ids[i] = r.ShareID
		}
		q := &query{op: wire.OpValidate, rest: wire.AppendShareIDs(nil, ids)}
		if !(remote{p}).HasRMA() || p.ask(context.Background(), q) != nil || len(q.answer) != len(stale) {
			failedIn = epoch
			continue
		}
		for i, r := range stale {
			if q.answer[i] == wire.ShareOpen {
				r.KeysValidated.Store(epoch)
			} else {
				p.validator.forget(r)
			}
		}
	}
}

// staleKeys returns the present epoch, and the regions that have not been validated in it. If it returns none, the
// validator has stopped.
func (p *Peer) staleKeys(failedIn uint64) (epoch uint64, stale []*region.Region) {
	v := &p.validator
	v.mu.Lock()
	defer v.mu.Unlock()
	epoch = p.epoch.Load()
	for r := range v.keyed {
		if epoch != failedIn && r.KeysValidated.Load() < epoch {
			stale = append(stale, r)
		}
	}
	v.running = stale != nil
	return epoch, stale
}

// validateShares is the owner's part. It returns a byte for each share.
func (r *responder) validateShares(rest []byte) ([]byte, error) {
	ids, err := wire.ParseShareIDs(rest)
	open := make([]byte, len(ids))
	for i, id := range ids {
		if s := r.findShare(id); s != nil && s.live() && s.checkConditions() == nil && !s.hasLostKeys() {
			open[i] = wire.ShareOpen
		}
	}
	return open, err
}
