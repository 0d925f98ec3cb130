// Package plan decides how the bytes of a copy will move. It does no I/O and takes no locks.
//
// [Make] names a [Mover], which carries the copy out, or leaves it to the lanes. Only the choice between RMA and a
// frame is made later, for each chunk, because links come and go and remote keys go stale.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/engine/counters"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/store"
)

// A Kind names what moves the bytes.
type Kind uint8

// The kinds of plan.
const (
	Lanes     Kind = iota // with a peer, in chunks that go as frames or by RMA
	Memcpy                // within host memory
	Device                // by a GPU, between its memory and another GPU's or the host's
	Pipeline              // locally with a store, with a local object, or into a peer's objects
	IPC                   // from a mapping of another process's memory. If that fails, Pull or Lanes takes over
	Pull                  // by the destination's NICs, from exposed regions. On a link without NICs, Lanes takes over
	Split                 // by the lanes, in parts whose bytes are near different NICs
	GPUDirect             // by files' storage, to or from GPU memory. What that leaves is staged
)

func (k Kind) String() string {
	return [...]string{Lanes: "lanes", Memcpy: "memcpy", Device: "device", Pipeline: "pipeline", IPC: "ipc", Pull: "pull", Split: "split", GPUDirect: "gpudirect"}[k]
}

// GPUDirectPath is what Stats reports for a GPUDirect copy of which nothing was staged.
const GPUDirectPath = "gds"

// A Direction says which list is a peer's.
type Direction uint8

// The directions.
const (
	Local Direction = iota
	Write
	Read
)

// A Plan is how one copy moves.
type Plan struct {
	Kind      Kind
	Direction Direction
	Dst, Src  *list.List
	Peer      Peer // nil for a local copy
	// Path is what Stats reports for a local copy, and for one that has succeeded by IPC.
	Path string
	Mode memcopy.Mode
	// Inline says that the copy takes less time than handing it to another goroutine.
	Inline bool
	// TryInline says that it does so unless it has to wait for a disk. Its mover is a [TryMover].
	TryInline bool
	// MayWait says that the mover may wait on something slow, so that a failure must cancel its context. That costs
	// each transfer two allocations.
	MayWait bool

	// StagedHere and StagedThere say on which side frames pass through staging buffers. ObjectsThere says that a read
	// waits on the peer's object store.
	StagedHere, StagedThere, ObjectsThere bool
	// StagedByGPU says that the stores on this side are all GPUs.
	StagedByGPU bool
	// NoRMA is why this agent's NICs cannot move the bytes, and NoIPC why no mapping can though a share opts in.
	NoRMA, NoIPC error
	// Unless there are Parts or NoRMA, these are each agent's NICs that are nearest to the bytes, and the peer's that have keys to them all.
	NearHere, NearThere, Keyed wire.RailSet

	// MayPull is set for a Pull, and for IPC if a pull is the next best.
	MayPull bool
	// KeyedSrc is set for a step of a pull. It has the bytes of Src, in the regions that have the keys to them.
	KeyedSrc *list.List

	// ToFiles is the direction of a GPUDirect copy.
	ToFiles bool
	// Importer maps the peer's memory, for IPC.
	Importer region.Importer
	// Parts are those of a Split.
	Parts []Plan
	// Stages is set for a Pipeline.
	*Stages
}

// A Mover carries a plan out. It is made once, and serves each transfer of its request in turn.
type Mover interface {
	// Move returns once every byte is in place, or the transfer has failed and nothing touches its memory.
	Move(context.Context, Transfer) error
}

// A TryMover is the Mover of a plan that has TryInline.
type TryMover interface {
	// TryMove does not block, and reports whether every byte is in place. If not, Move follows, and finds any error.
	TryMove() bool
}

// A Transfer is one start of a request, as its mover sees it. Any goroutine may call its methods.
type Transfer interface {
	// Advance counts bytes that are in place, for Stats. Success counts them all anyway.
	Advance(n int64)
	// Err returns why the transfer has failed, or nil. A mover whose plan lacks MayWait asks this between steps.
	Err() error
	// LeftBehind reports what a failure has left in a store.
	LeftBehind(error)
	// FellBack reports why some bytes were not zero-copy. The first reason stands.
	FellBack(why error)
}

// A Peer is the [region.Region.Owner] of a remote region.
type Peer interface {
	Name() string
	// BelongsTo reports whether it is a peer of the given agent.
	BelongsTo(agent any) bool
}

// An Env is what the planner knows of the agent.
type Env struct {
	// Agent is the [region.Region.Owner] of local regions.
	Agent any
	// MaxPieces bounds each list, and MaxObjectRanges the separate ranges in which one copy writes objects.
	MaxPieces, MaxObjectRanges int
	HasNICs                    bool
	// Process is this one. If it is nil, no copy goes by IPC.
	Process func() mapref.ProcessID
}

const (
	// streamFrom is the size from which a copy's destination would only flush the cache.
	streamFrom = 1 << 20
	maxInline  = 32 << 10
	// maxInlinePieces bounds the system calls that a copy with a store makes within Start.
	maxInlinePieces = 8
)

// Make checks a copy, and returns its plan.
func Make(dst, src *list.List, env Env) (Plan, error) {
	to, err := Inspect(dst, env.Agent)
	if err != nil {
		return Plan{}, fmt.Errorf("dst: %w", err)
	}
	from, err := Inspect(src, env.Agent)
	if err != nil {
		return Plan{}, fmt.Errorf("src: %w", err)
	}
	switch pieces := max(dst.Len(), src.Len()); {
	case pieces > env.MaxPieces:
		return Plan{}, errs.New(errs.ErrLimit, "a list of %d pieces is longer than the %d that one copy may have", pieces, env.MaxPieces)
	case dst.Size() != src.Size():
		return Plan{}, errs.New(errs.ErrRange, "dst holds %d bytes and src holds %d", dst.Size(), src.Size())
	case to.Peer != nil && from.Peer != nil:
		return Plan{}, errs.New(errs.ErrRange, "dst and src are both remote")
	case !from.Readable:
		return Plan{}, errs.New(errs.ErrDenied, "peer %q has not shared src for reading", from.Peer.Name())
	case !to.Writable && to.Peer != nil:
		return Plan{}, errs.New(errs.ErrDenied, "peer %q has not shared dst for writing", to.Peer.Name())
	case !to.Writable:
		return Plan{}, errs.New(errs.ErrDenied, "dst has a region that cannot be written")
	}

	p := Plan{Dst: dst, Src: src, Mode: memcopy.Mode(src.Size() >= streamFrom)}
	switch {
	case to.Peer != nil:
		p.Direction, p.Peer, p.StagedHere, p.StagedThere = Write, to.Peer, from.Staged, to.Staged
	case from.Peer != nil:
		p.Direction, p.Peer, p.StagedHere, p.StagedThere, p.ObjectsThere = Read, from.Peer, to.Staged, from.Staged, from.Objects
	default:
		p.Path = localPath(&to, &from)
	}
	if p.StagedHere {
		local, _ := p.Sides()
		p.StagedByGPU = gpuReaches(local)
	}
	if p.Peer != nil && env.HasNICs {
		p.NoRMA = p.whyNoRMA()
	}

	switch {
	case to.Objects || from.object != nil:
		p.Kind, p.MayWait = Pipeline, true
	case p.Peer != nil:
		p.Kind = p.lanesOrIPC(env)
		p.MayPull = p.NoRMA != nil && p.mayPull()
		if p.Kind == Lanes && p.MayPull {
			p.Kind = Pull
		}
		p.MayWait = p.Kind != Lanes
		if env.HasNICs && p.NoRMA == nil {
			p.findNICs()
		}
	case !to.Staged && !from.Staged:
		p.Kind, p.Inline = Memcpy, src.Size() <= maxInline
	case gpuReaches(dst) && gpuReaches(src):
		p.Kind, p.MayWait = Device, true
	case (to.gpuDirect && from.gpu) || (from.gpuDirect && to.gpu):
		p.Kind, p.MayWait, p.ToFiles = GPUDirect, true, to.gpuDirect && from.gpu
	default:
		p.Kind, p.MayWait = Pipeline, true
	}
	if p.Kind == Pipeline {
		p.Stages, err = planStages(dst, src, &to, &from, env.MaxObjectRanges)
	}
	if p.Kind == Pipeline && err == nil && p.Single {
		p.MayWait, p.TryInline = false, p.suitsTryMove() // a Batcher cannot be cancelled
	}
	return p, err
}

// suitsTryMove reports whether a single step is small, and its store is one [region.TryMover].
func (p *Plan) suitsTryMove() bool {
	stored := p.Src.Regions()
	if p.Step == DirectSave {
		stored = p.Dst.Regions()
	}
	return len(stored) == 1 && stored[0].TryMover != nil && p.Src.Size() <= maxInline && max(p.Dst.Len(), p.Src.Len()) <= maxInlinePieces
}

// Sides returns the lists as this agent's and the peer's.
func (p *Plan) Sides() (local, remote *list.List) {
	if p.Direction == Write {
		return p.Src, p.Dst
	}
	return p.Dst, p.Src
}

// KeyedSides is Sides, with the peer's list as NICs reach it.
func (p *Plan) KeyedSides() (local, remote *list.List) {
	if p.KeyedSrc != nil {
		return p.Dst, p.KeyedSrc
	}
	return p.Sides()
}

// Guards returns those of every region of the copy.
func (p *Plan) Guards() (guards guard.Set) {
	for _, r := range slices.Concat(p.Dst.Regions(), p.Src.Regions()) {
		guards.Add(&r.Guard)
	}
	return guards
}

// A Side is what the regions of one list have in common.
type Side struct {
	Peer               Peer // nil if they are local
	Readable, Writable bool
	Staged             bool // their owner reaches some of them through staging buffers
	Objects            bool // some are objects, or shares with any

	object       store.Object // the first that is local
	queued       bool         // some are files with direct I/O
	gpuDirect    bool         // some are files that use GPUDirect Storage
	gpu          bool         // some are GPU memory
	access       access
	path         string // of the slowest kind of store among them
	pathIsDevice bool
}

// Inspect checks that a list's regions are all the agent's, or all one of its peers'.
func Inspect(l *list.List, agent any) (Side, error) {
	s := Side{Readable: true, Writable: true}
	for i, r := range l.Regions() {
		var peer Peer
		if r.Owner != agent {
			peer, _ = r.Owner.(Peer)
			if peer == nil || !peer.BelongsTo(agent) {
				return s, errs.New(errs.ErrRange, "a region belongs to another agent")
			}
		}
		if i > 0 && peer != s.Peer {
			return s, errs.New(errs.ErrRange, "the regions of a list must all be local, or all be one peer's")
		}
		s.Peer = peer
		s.Readable = s.Readable && r.Readable
		s.Writable = s.Writable && r.Writable
		s.Staged = s.Staged || r.Kind == region.Stored || r.ShareStaged
		s.Objects = s.Objects || r.HasObjects()
		s.object, s.queued = cmp.Or(s.object, r.Object), s.queued || r.Queued
		s.gpuDirect, s.gpu = s.gpuDirect || r.GPUDirect != nil, s.gpu || r.GPU != nil
		s.access = max(s.access, accessOf(r))
		if s.path == "" || r.Object != nil || (s.pathIsDevice && r.Path != "") {
			s.path, s.pathIsDevice = r.Path, r.Device != nil
		}
	}
	return s, l.Err()
}

func localPath(to, from *Side) string {
	if from.Objects || (to.pathIsDevice && from.path != "") {
		return from.path
	}
	return cmp.Or(to.path, from.path, counters.LocalPath)
}

func gpuReaches(l *list.List) bool {
	return !slices.ContainsFunc(l.Regions(), func(r *region.Region) bool { return r.Kind != region.Host && r.Device == nil })
}
