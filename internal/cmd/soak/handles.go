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
	// sharesPerPeer is above one so that transfers overlap on a link.
	sharesPerPeer = 2
	slotSize      = 4096
	maxWorkers    = 16
)

// peerHandles lead to one instance of a peer. They are made once, and must
// outlast every loss of it.
type peerHandles struct {
	peer                 peerSince // since the last round
	local, slots, canary *ferry.Region
	write, read          *ferry.Request // to a slot of the peer's, and back
}

// makeFixedShares makes the shares that peerHandles open. Only writes that are
// bound to fail go to the canary.
func (a *testAgent) makeFixedShares() {
	a.canary = bytes.Clone(poisons[:slotSize])
	for name, memory := range map[string][]byte{"slots": make([]byte, maxWorkers*slotSize), "canary": a.canary} {
		must(a.agent.Share(must(a.agent.Register(memory)).All(), ferry.ShareOptions{Name: name, Access: ferry.Read | ferry.Write}))
	}
}

// connect tries again, since a busy machine can outlast the timeout.
func (a *testAgent) connect(ticket string, slot int) *peerHandles {
	defer a.watch("Connect")()
	for ; ; time.Sleep(10 * time.Millisecond) {
		peer, err := a.agent.Connect(a.ctx, ticket)
		if err != nil {
			a.add("failures: Connect, "+must(kindOf(err)).Error(), 1)
		} else if k := a.openHandles(peer, slot); k != nil {
			return k
		}
	}
}

// openHandles returns nil if the peer is lost meanwhile.
func (a *testAgent) openHandles(peer *ferry.Peer, slot int) *peerHandles {
	k := &peerHandles{peer: peerFromNow(peer)}
	var err error
	k.slots, err = peer.Open(a.ctx, "slots")
	if err == nil {
		k.canary, err = peer.Open(a.ctx, "canary")
	}
	if err == nil {
		k.local = must(a.agent.Register(make([]byte, 3*slotSize)))
		k.write, err = a.agent.Prepare(k.slots.Range(int64(slot)*slotSize, slotSize), k.local.Range(0, slotSize))
	}
	if err == nil {
		k.read, err = a.agent.Prepare(k.local.Range(slotSize, slotSize), k.slots.Range(int64(slot)*slotSize, slotSize))
	}
	if a.failed(err, k.peer) {
		return nil
	}
	return k
}

func (k *peerHandles) close() {
	if k != nil {
		check(errors.Join(k.write.Close(), k.read.Close(), k.slots.Close(), k.canary.Close(), k.local.Close()))
	}
}

// exercise is one side's part of a round. Each of its goroutines offers up to
// so many shares, until one has been verified. It returns the peer's loss, if
// there has been one since the last round.
func (a *testAgent) exercise(k *peerHandles, shares int) (loss string) {
	peer := peerFromNow(k.peer.Peer)
	var owners sync.WaitGroup
	for range sharesPerPeer {
		owners.Go(func() {
			for range shares {
				if a.offerShare(peer) {
					return
				}
			}
		})
	}
	a.reuse(k, peer)
	owners.Wait()

	if !bytes.HasPrefix(poisons, a.canary) {
		check(violation(2, "a write over %s was applied after its peer had been reported lost", a.path))
	}
	if isClosed(k.peer.Done()) {
		loss = fmt.Sprintf("%s lost %s, and now has the error %v", a.agent.Name(), peer.Name(), peer.Err())
		k.peer.done = peer.Peer.Done()
	}
	return loss
}

// reuse writes and reads back with the requests that were prepared at the start.
func (a *testAgent) reuse(k *peerHandles, peer peerSince) {
	defer a.watch("an old request to " + peer.Name())()
	want := content(randomKey(), slotSize)
	copy(k.local.Bytes(), want)
	for _, request := range []*ferry.Request{k.write, k.read} {
		_ = request.Start(a.ctx, ferry.CopyOptions{}) // Wait has its error too
		if a.failed(request.Wait(), peer) {
			return
		}
	}
	if i := mismatch(k.local.Bytes()[slotSize:][:slotSize], want); i >= 0 {
		check(violation(1, "byte %d of a write over %s was not there to be read back", i, a.path))
	}
}

// probe writes to a peer that cannot be reached, and returns once that has
// failed. The write must never be applied.
func (a *testAgent) probe(k *peerHandles) {
	defer a.watch("a write to a silent peer")()
	peer := peerFromNow(k.peer.Peer)
	err := a.agent.Copy(a.ctx, k.canary.All(), k.local.Range(2*slotSize, slotSize), ferry.CopyOptions{Notify: []byte(never)})
	if !a.failed(err, peer) {
		check(violation(1, "a write over %s succeeded while its peer could not be reached", a.path))
	}
	a.add("writes that must not be applied late", 1)
}
