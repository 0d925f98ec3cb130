package engine

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// nics are an agent's RDMA transports, and its registrations with their NICs.
type nics struct {
	opened   []transport.Opened
	regTable reg.Table

	watchingConditions atomic.Bool
}

// openNICs opens the transports that use NICs. One that fails is replaced by a transport.Broken, unless none would be
// left.
func (a *Agent) openNICs() error {
	listen := netip.IPv6Unspecified() // it may dial, or come to listen, on any interface
	if address, err := netip.ParseAddrPort(a.Addr()); err == nil {
		listen = address.Addr().Unmap()
	}
	transports := slices.Clone(a.config.Transports)
	a.config.Transports = transports
	var byTransport []reg.Rails
	var rails int
	var failures error
	working := len(transports)
	for i, t := range transports {
		opener, ok := t.(transport.Opener)
		if !ok {
			continue
		}
		opened, err := opener.Open(listen, rails)
		if err == nil && rails+len(opened.Rails()) > wire.MaxRails {
			err = errors.Join(errs.New(errs.ErrLimit, "the agent's transports have over %d NICs together; name fewer", wire.MaxRails), opened.Close())
		}
		if err != nil {
			transports[i], working = transport.Broken{Named: t.Name(), Cause: err}, working-1
			failures = errs.Also(failures, fmt.Errorf("%s: %w", t.Name(), err))
			continue
		}
		transports[i], a.opened = opened, append(a.opened, opened)
		byTransport, rails = append(byTransport, opened.Rails()), rails+len(opened.Rails())
	}
	a.regTable.Init(a.config.Logger, byTransport...)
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

// A keyHolder is a peer, as the keys of a share see it.
type keyHolder Peer

func (h *keyHolder) Gone() bool { return isClosed((*Peer)(h).gone()) }

func (h *keyHolder) ResetQueues(cause error) {
	p := (*Peer)(h)
	if k := p.currentLink(); k != nil && k.pairs != nil {
		k.pairs.ResetQueues(cause)
	} else {
		p.eachRMAQueue(func(q transport.RMAQueue) { q.Reset(cause) })
	}
}

// releaseImportedKeys follows the closing of a remote region. The queues of earlier links release theirs as they close.
func releaseImportedKeys(r *region.Region) {
	if r.ShareKeys != nil {
		r.Owner.(*Peer).eachRMAQueue(func(q transport.RMAQueue) { q.ReleaseKeys(r.ShareKeys) })
	}
}

func (p *Peer) eachRMAQueue(f func(transport.RMAQueue)) {
	if k := p.currentLink(); k != nil {
		for _, l := range k.lanes() {
			if l.rma.queue != nil {
				f(l.rma.queue)
			}
		}
	}
}

// conditionsPeriod is how long a peer's NIC may go on reaching a region whose conditions have failed.
const conditionsPeriod = 100 * time.Millisecond

// WatchConditions is called once a region has conditions, or may be remapped. They are checked on every access but
// that of a peer's NIC, which runs no code here. So an agent with NICs checks them by a timer too, and revokes the keys.
func (a *Agent) WatchConditions() {
	if !a.regTable.HasNICs() || !a.watchingConditions.CompareAndSwap(false, true) {
		return
	}
	a.tasks.Go(func() {
		for clock.Sleep(a.ctx, conditionsPeriod) {
			a.retireRemapped()
			a.mu.Lock()
			shares := slices.Collect(maps.Values(a.sharesByID))
			a.mu.Unlock()
			for _, s := range shares {
				if s.descriptor.Keys != nil {
					s.closeIfConditionsFail()
				}
			}
		}
	})
}

func (s *Share) closeIfConditionsFail() {
	for _, r := range s.list.Regions() {
		if err := r.CheckConditions(); err != nil {
			s.agent.config.Logger.Warn("a share has been closed", "cause", err)
			s.Close()
			return
		}
	}
}
