package main

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
)

const (
	// lendersPerPeer is above one so that runs share a link.
	lendersPerPeer = 2
	slotSize       = 4096
	maxWorkers     = 16
)

// A keepsake is handles to one run of a peer, which are made once and have to outlast every loss of it.
type keepsake struct {
	peer              contact // since the last visit
	local, slots, pit *ferry.Region
	write, read       *ferry.Request // to a slot of the peer's, and back
}

// shareForGood makes the shares that keepsakes open. Only writes that are bound to fail go to the pit.
func (e *endpoint) shareForGood() {
	e.pit = bytes.Clone(poisons[:slotSize])
	for name, memory := range map[string][]byte{"slots": make([]byte, maxWorkers*slotSize), "pit": e.pit} {
		must(e.agent.Share(must(e.agent.Register(memory)).All(), ferry.ShareOptions{Name: name, Access: ferry.Read | ferry.Write}))
	}
}

// connect tries again, since a busy machine can outlast the timeout.
func (e *endpoint) connect(ticket string, slot int) *keepsake {
	defer e.watch("Connect")()
	for ; ; time.Sleep(10 * time.Millisecond) {
		peer, err := e.agent.Connect(e.ctx, ticket)
		if err != nil {
			e.add("failures: Connect, "+must(kindOf(err)).Error(), 1)
		} else if k := e.keep(peer, slot); k != nil {
			return k
		}
	}
}

// keep returns nil if the peer is lost meanwhile.
func (e *endpoint) keep(peer *ferry.Peer, slot int) *keepsake {
	k := &keepsake{peer: contactOf(peer)}
	var err error
	k.slots, err = peer.Open(e.ctx, "slots")
	if err == nil {
		k.pit, err = peer.Open(e.ctx, "pit")
	}
	if err == nil {
		k.local = must(e.agent.Register(make([]byte, 3*slotSize)))
		k.write, err = e.agent.Prepare(k.slots.Range(int64(slot)*slotSize, slotSize), k.local.Range(0, slotSize))
	}
	if err == nil {
		k.read, err = e.agent.Prepare(k.local.Range(slotSize, slotSize), k.slots.Range(int64(slot)*slotSize, slotSize))
	}
	if e.failed(err, k.peer) {
		return nil
	}
	return k
}

func (k *keepsake) close() {
	if k != nil {
		check(errors.Join(k.write.Close(), k.read.Close(), k.slots.Close(), k.pit.Close(), k.local.Close()))
	}
}

// visit is one side's share of a round. Each lender makes up to so many leases, until one has been verified. It
// returns the peer's loss, if there has been one since the last visit.
func (e *endpoint) visit(k *keepsake, leases int) (loss string) {
	peer := contactOf(k.peer.Peer)
	var lenders sync.WaitGroup
	for range lendersPerPeer {
		lenders.Go(func() {
			for range leases {
				if e.lend(peer) {
					return
				}
			}
		})
	}
	e.reuse(k, peer)
	lenders.Wait()

	if !bytes.HasPrefix(poisons, e.pit) {
		check(broke(2, "a write over %s landed after its peer had been reported lost", e.link))
	}
	if isClosed(k.peer.Done()) {
		loss = fmt.Sprintf("%s lost %s, and now has the error %v", e.agent.Name(), peer.Name(), peer.Err())
		k.peer.done = peer.Peer.Done()
	}
	return loss
}

// reuse writes and reads back with the requests that were prepared at the start.
func (e *endpoint) reuse(k *keepsake, peer contact) {
	defer e.watch("an old request to " + peer.Name())()
	want := content(randomKey(), slotSize)
	copy(k.local.Bytes(), want)
	for _, request := range []*ferry.Request{k.write, k.read} {
		_ = request.Start(e.ctx, ferry.CopyOptions{}) // Wait has its error too
		if e.failed(request.Wait(), peer) {
			return
		}
	}
	if i := mismatch(k.local.Bytes()[slotSize:][:slotSize], want); i >= 0 {
		check(broke(1, "byte %d of a write over %s was not there to be read back", i, e.link))
	}
}

// probe writes to a peer that cannot be reached, and returns once that has failed. It must never land.
func (e *endpoint) probe(k *keepsake) {
	defer e.watch("a write to a silent peer")()
	peer := contactOf(k.peer.Peer)
	err := e.agent.Copy(e.ctx, k.pit.All(), k.local.Range(2*slotSize, slotSize), ferry.CopyOptions{Notify: []byte(never)})
	if !e.failed(err, peer) {
		check(broke(1, "a write over %s succeeded while its peer could not be reached", e.link))
	}
	e.add("writes that must not land late", 1)
}
