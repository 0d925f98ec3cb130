package plan

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/shared"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file decides whether a copy with a peer can be zero-copy, by RMA or by IPC, and says why not.

// Why a copy cannot go by RMA.
var (
	ErrStaged       = errors.New("the bytes pass through a staging buffer")
	ErrNoKeys       = errors.New("the share has no keys")
	errKeysOnlyRead = errors.New("the share's keys are only for reading, since its GPU must be flushed after RDMA writes, or its NIC emulates them")
)

// Why a copy cannot go by IPC.
var (
	errOtherHost    = errs.New(wire.ErrUnmapped, "the peer is on another host")
	errSameProcess  = errs.New(wire.ErrUnmapped, "the peer is in this process")
	errNotOnGPU     = errs.New(wire.ErrUnmapped, "one side of the copy is not GPU memory")
	errNotOnHost    = errs.New(wire.ErrUnmapped, "one side of the copy is not host memory")
	errShareOptsOut = errs.New(wire.ErrUnmapped, "one of the peer's shares is not Mappable")
)

const (
	// A read of host memory below mapFrom bytes is as fast by the transport.
	mapFrom    = 16 << 10
	mappedPath = "mapped"
)

// Fallback returns why the plan is not zero-copy though that was on offer, or nil, for a link with or without RMA.
// The lanes find more reasons, chunk by chunk.
func (p *Plan) Fallback(rma bool) *error {
	switch {
	case rma && p.Kind == Pull:
		return nil
	case rma && p.NoRMA != nil && errors.Is(p.NoIPC, errOtherHost): // which is no news
		return &p.NoRMA
	case p.NoIPC != nil && !p.UsesRMA(rma):
		return &p.NoIPC
	case p.Kind == Pipeline && rma:
		return &ErrStaged
	}
	return nil
}

// FallsBack returns a mover's error if that only rules the mover out, so that the lanes should make the copy.
func (p *Plan) FallsBack(err error) *error {
	switch {
	case err == nil:
	case p.Kind == IPC && errors.Is(err, wire.ErrUnmapped),
		p.MayPull && (errors.Is(err, ErrLongLayout) || errors.Is(err, region.ErrRemapped)):
		return new(err)
	case p.MayPull && errors.Is(err, ErrNoRMALink): // so RMA was not on offer
		return &p.NoIPC
	}
	return nil
}

// UsesRMA reports whether the lanes can move the bytes zero-copy, on a link with or without RMA.
func (p *Plan) UsesRMA(rma bool) bool { return rma && p.NoRMA == nil }

// HasStores reports whether a frame needs a staging buffer, at either end.
func (p *Plan) HasStores() bool { return p.StagedHere || p.StagedThere }

func (p *Plan) whyNoRMA() error {
	local, remote := p.Sides()
	if err := whyUnreached(local, p.Direction == Read); err != nil {
		return err
	}
	for _, r := range remote.Regions() {
		if r.ShareKeys == nil && r.Size > 0 {
			return whyNoKeys(r)
		}
		if p.Direction == Write && r.ShareKeys != nil && r.ShareKeys.ReadOnly {
			return errKeysOnlyRead
		}
	}
	return nil
}

func whyNoKeys(share *region.Region) error { return cmp.Or(share.ShareUnkeyed, ErrNoKeys) }

// WhyNotFilled returns why the agent's NICs cannot read into a local list, or nil.
func WhyNotFilled(l *list.List) error { return whyUnreached(l, true) }

func whyUnreached(local *list.List, fill bool) error {
	for _, r := range local.Regions() {
		if r.Registration == nil {
			return cmp.Or(r.Unregistered, ErrStaged)
		}
		if r.Registration.Remapped() {
			return region.ErrRemapped
		}
		if fill && r.Registration.NotVisible != nil {
			return r.Registration.NotVisible
		}
	}
	return nil
}

// lanesOrIPC chooses IPC if the shares opt in and nothing is known to be in the way.
func (p *Plan) lanesOrIPC(env Env) Kind {
	local, remote := p.Sides()
	optsIn := func(s *region.Region) bool { return s.ShareMappable.LayoutSize > 0 || s.ShareUnmapped != nil }
	if env.Process == nil || p.Src.Size() == 0 || !slices.ContainsFunc(remote.Regions(), optsIn) {
		return Lanes
	}
	// A write to host memory would be copied twice from a mapping, as it is through a ring, since it must be confirmed.
	ofHost := remote.Regions()[0].ShareMappable.Kind == wire.MappingHost
	if ofHost && (p.Direction == Write || p.Src.Size() < mapFrom) {
		return Lanes
	}
	p.NoIPC = whyNoIPC(local.Regions(), remote.Regions(), ofHost, env.Process())
	if p.NoIPC != nil {
		return Lanes
	}
	first := local.Regions()[0]
	p.Importer, p.Path = first.Importer, first.Path
	if ofHost {
		p.Importer, p.Path = shared.Importer{}, mappedPath
	}
	return IPC
}

func whyNoIPC(local, remote []*region.Region, ofHost bool, here mapref.ProcessID) error {
	kind, errOtherKind := wire.MappingCUDA, errNotOnGPU
	isOtherKind := func(r *region.Region) bool { return r.Importer == nil }
	if ofHost {
		kind, errOtherKind = wire.MappingHost, errNotOnHost
		isOtherKind = func(r *region.Region) bool { return r.Kind != region.Host }
	}
	for _, s := range remote {
		switch owner := s.ShareMappable.Owner; {
		case s.ShareUnmapped != nil:
			return s.ShareUnmapped
		case s.ShareMappable.LayoutSize == 0:
			return errShareOptsOut
		case owner.Host != here.Host:
			return errOtherHost
		case owner.Process == here.Process && !ofHost:
			return errSameProcess
		case s.ShareMappable.Kind != kind:
			return errOtherKind
		}
	}
	if slices.ContainsFunc(local, isOtherKind) {
		return errOtherKind
	}
	return nil
}
