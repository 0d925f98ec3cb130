package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// This file is what an agent with RDMA cards does for them: it pins its regions, and keys its shares.

var (
	errNotMemory  = errors.New("a store is not memory that a card can reach")
	errKeyRevoked = errors.New("a share that the peer had keys to has ended")
)

type nics struct {
	opened []transport.Opened
	rails  reg.Rails
	// revoking keeps a key that lingers from going to a new share, until its holders' queues have been replaced.
	revoking sync.RWMutex

	watchingConditions atomic.Bool
}

// openNICs puts a stand-in for each transport that cannot be opened, unless that would leave none.
func (a *Agent) openNICs() error {
	listen := netip.IPv6Unspecified() // it may dial, or come to listen, on any interface
	if address, err := netip.ParseAddrPort(a.Addr()); err == nil {
		listen = address.Addr().Unmap()
	}
	transports := slices.Clone(a.config.Transports)
	a.config.Transports = transports
	var failures error
	working := len(transports)
	for i, t := range transports {
		opener, ok := t.(transport.Opener)
		if !ok {
			continue
		}
		opened, err := opener.Open(listen, len(a.rails))
		if err != nil {
			transports[i], working = transport.Broken{Named: t.Name(), Cause: err}, working-1
			failures = errs.Also(failures, fmt.Errorf("%s: %w", t.Name(), err))
			continue
		}
		transports[i], a.opened, a.rails = opened, append(a.opened, opened), append(a.rails, opened.Rails()...)
	}
	if working == 0 {
		return failures
	}
	if failures != nil {
		a.config.Logger.Warn("a transport cannot be used", "reason", failures)
	}
	return nil
}

func (c *nics) closeNICs() (err error) {
	for _, t := range c.opened {
		err = errors.Join(err, t.Close())
	}
	return err
}

// register fails only at the locked-memory limit. Memory that cards refuse for another reason, such as a file's
// mapping, is staged.
func (a *Agent) register(r *region.Region) (registrations reg.Set, err error) {
	switch {
	case len(a.rails) == 0:
		return nil, nil
	case r.Kind != region.Host && r.Device == nil:
		r.Unregistered = errNotMemory
		return nil, nil
	case r.Size == 0:
		r.Registration = new(region.Registration)
		return nil, nil
	case r.Device != nil:
		return a.registerDevice(r), nil
	}
	r.Registration, registrations, err = a.rails.Register(nic.Memory{Address: hostmem.Address(r.Memory), Size: r.Size}, nic.LocalWrite)
	if err != nil && !errors.Is(err, errs.ErrLimit) {
		r.Unregistered = fmt.Errorf("a region could not be pinned: %w", err)
		a.config.Logger.Warn("a region will be staged", "bytes", r.Size, "reason", err)
		return nil, nil
	}
	return registrations, err
}

// keying is a share's part in this.
type keying struct {
	keys    reg.Set
	unkeyed error
	// holders are the peers that have been given keys which linger. The share's lock guards it.
	holders map[*Peer]struct{}
}

func (s *Share) makeKeys() {
	rails := s.agent.rails
	if len(rails) == 0 || s.inner || s.descriptor.Size == 0 {
		return
	}
	var access nic.Access
	if s.descriptor.Readable {
		access |= nic.RemoteRead
	}
	if s.descriptor.Writable {
		s.unkeyed = s.whyNoWriteKeys()
		if s.unkeyed == nil {
			access |= nic.RemoteWrite
		}
	}
	if access != 0 {
		var err error
		s.agent.revoking.RLock()
		s.descriptor.Keys, s.keys, err = rails.Key(s.list, access)
		s.agent.revoking.RUnlock()
		s.unkeyed = cmp.Or(err, s.unkeyed)
	}
	if s.descriptor.Keys == nil {
		s.descriptor.Unkeyed = s.unkeyed.Error()
	} else if rails.KeysOutliveClose() {
		s.holders = make(map[*Peer]struct{})
	}
}

// Fallback returns why the share lacks keys though its agent has cards, and why it cannot be mapped though it opts in.
func (s *Share) Fallback() error {
	if s.unmapped == nil {
		return s.unkeyed
	}
	return errs.Also(s.unkeyed, s.unmapped)
}

// addKeyHolder comes before the check that the share is live. So a peer that passes it is among those that a Close finds.
func (s *Share) addKeyHolder(p *Peer) {
	if s.holders == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, held := s.holders[p]; !held {
		maps.DeleteFunc(s.holders, func(q *Peer, _ struct{}) bool { return isClosed(q.gone()) })
		s.holders[p] = struct{}{}
	}
}

// revokeKeys returns once no card can reach the share. It needs no help from a peer.
func (s *Share) revokeKeys() {
	if err := s.closeKeys(); err != nil { // a key may be left, and any peer may have it
		s.agent.config.Logger.Error("a share's keys could not be revoked, so every peer is dropped", "cause", err)
		for _, p := range s.agent.Peers() {
			p.Close()
		}
	}
}

func (s *Share) closeKeys() error {
	s.mu.Lock()
	holders := slices.Collect(maps.Keys(s.holders))
	s.mu.Unlock()
	if len(holders) > 0 {
		s.agent.revoking.Lock()
		defer s.agent.revoking.Unlock()
	}
	err := s.keys.Close()
	for _, p := range holders {
		if k := p.currentLink(); k != nil {
			for _, l := range k.lanes {
				if l.queue != nil {
					l.queue.Reset(errKeyRevoked)
				}
			}
		}
	}
	return err
}
