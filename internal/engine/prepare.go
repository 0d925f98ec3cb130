package engine

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/engine/counters"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store"
)

// streamFrom is the size from which a copy's destination would only flush the cache.
const streamFrom = 1 << 20

// A side is what the regions of one list have in common.
type side struct {
	peer               *Peer // nil if they are local
	readable, writable bool
	staged             bool         // the owner reaches some of them through staging buffers
	objects            bool         // some are objects, or shares with any
	object             store.Object // the first that is local
	queued             bool         // some are files with direct I/O
	reach              reach
	path               string // of the slowest kind of store among them
	pathIsDevice       bool
}

func (a *Agent) survey(l *list.List) (side, error) {
	s := side{readable: true, writable: true}
	for i, r := range l.Regions() {
		peer, remote := r.Owner.(*Peer)
		switch {
		case r.Owner != a && (!remote || peer.agent != a):
			return s, errs.New(errs.ErrRange, "a region belongs to another agent")
		case i > 0 && peer != s.peer:
			return s, errs.New(errs.ErrRange, "the regions of a list must all be local, or all be one peer's")
		}
		s.peer = peer
		s.readable = s.readable && r.Readable
		s.writable = s.writable && r.Writable
		s.staged = s.staged || r.Kind == region.Stored || r.ShareStaged
		s.objects = s.objects || r.HasObjects()
		s.object, s.queued = cmp.Or(s.object, r.Object), s.queued || r.Queued
		s.reach = max(s.reach, reachOf(r))
		if s.path == "" || r.Object != nil || (s.pathIsDevice && r.Path != "") {
			s.path, s.pathIsDevice = r.Path, r.Device != nil
		}
	}
	return s, l.Err()
}

func checkOpen(l *list.List) error {
	for _, r := range l.Regions() {
		if r.Guard.Closing() {
			return errRegionClosed
		}
		if err := r.CheckConditions(); err != nil {
			return err
		}
	}
	return nil
}

// Prepare checks a copy, and returns the request that carries it out.
func (a *Agent) Prepare(dst, src *list.List) (*Request, error) {
	r, err := a.plan(dst, src)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.checkUsable(); err != nil {
		return nil, err
	}
	return r, nil
}

// Copy carries out one copy, with the caller doing the work where it can.
func (a *Agent) Copy(ctx context.Context, dst, src *list.List, notification []byte) error {
	return a.CopyAfter(ctx, nil, dst, src, notification)
}

// CopyAfter is Copy with a gate, which may be nil.
func (a *Agent) CopyAfter(ctx context.Context, gate Gate, dst, src *list.List, notification []byte) error {
	r, err := a.plan(dst, src)
	if err != nil {
		return fmt.Errorf("copy: %w", err)
	}
	if err := r.performAfter(ctx, gate, ApplicationChannel, notification); err != nil {
		return fmt.Errorf("%v: %w", r, err)
	}
	return nil
}

func (a *Agent) plan(dst, src *list.List) (*Request, error) {
	r, err := a.planUnmapped(dst, src)
	if err == nil && r.peer != nil {
		r.planMapping()
	}
	return r, err
}

func (a *Agent) planUnmapped(dst, src *list.List) (*Request, error) {
	to, err := a.survey(dst)
	if err != nil {
		return nil, fmt.Errorf("dst: %w", err)
	}
	from, err := a.survey(src)
	if err != nil {
		return nil, fmt.Errorf("src: %w", err)
	}
	switch pieces := max(dst.Len(), src.Len()); {
	case pieces > a.config.Limits.Pieces:
		return nil, errs.New(errs.ErrLimit, "a list of %d pieces is longer than the %d that one copy may have", pieces, a.config.Limits.Pieces)
	case dst.Size() != src.Size():
		return nil, errs.New(errs.ErrRange, "dst holds %d bytes and src holds %d", dst.Size(), src.Size())
	case to.peer != nil && from.peer != nil:
		return nil, errs.New(errs.ErrRange, "dst and src are both remote")
	case !from.readable:
		return nil, errs.New(errs.ErrDenied, "peer %q has not shared src for reading", from.peer.Name())
	case !to.writable && to.peer != nil:
		return nil, errs.New(errs.ErrDenied, "peer %q has not shared dst for writing", to.peer.Name())
	case !to.writable:
		return nil, errs.New(errs.ErrDenied, "dst has a region that cannot be written")
	}

	var r *Request
	switch {
	case to.peer != nil:
		r = to.peer.newRequest(kindWrite)
		r.stagedHere, r.stagedThere = from.staged, to.staged
	case from.peer != nil:
		r = from.peer.newRequest(kindRead)
		r.stagedHere, r.stagedThere, r.objectsThere = to.staged, from.staged, from.objects
	default:
		r = &Request{agent: a, kind: kindLocal, stagedHere: to.staged || from.staged, localPath: localPath(to, from)}
		r.mu, r.shard = &r.ownMu, uint8(rand.Uint32())
	}
	r.dst, r.src, r.size = dst, src, src.Size()
	if r.peer != nil && a.regTable.HasNICs() {
		r.noRMA = r.whyNoRMA()
	}
	r.mode = memcopy.Mode(r.size >= streamFrom)

	switch {
	case to.objects:
		legs, err := a.split(dst, src)
		if err != nil {
			return nil, fmt.Errorf("dst: %w", err)
		}
		r.pipe = newPipe(legs, to, from)
	case from.object != nil || (r.peer == nil && r.stagedHere):
		r.pipe = newPipe([]leg{{dst: dst, src: src}}, to, from)
	}
	return r, nil
}

func localPath(to, from side) string {
	if from.objects || (to.pathIsDevice && from.path != "") {
		return from.path
	}
	return cmp.Or(to.path, from.path, counters.LocalPath)
}
