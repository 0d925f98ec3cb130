package rails

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// maxImportedKeys bounds what one queue keeps for remote regions that a program never closes. Beyond it the oldest
// are released, and are imported again if they are used again.
const maxImportedKeys = 1 << 16

var errResetMeanwhile = errors.New("the RMA queue was being reset")

// A keyCache holds the remote keys that one NIC queue has imported.
type keyCache struct {
	byShare map[*wire.Keys]*importedKeys
	byAge   queue.Of[*importedKeys]
	latest  *importedKeys // what get last returned, unless that has been evicted
	count   int           // of keys in byShare
	// evicted have left byShare, and are released once no operation uses them.
	evicted []*importedKeys
}

// importedKeys are one share's.
type importedKeys struct {
	share   *wire.Keys
	targets []nic.Target // one for each range
	entry   queue.Entry[*importedKeys]
	users   uint64 // once evicted, the slots that may still use them
}

// get returns the targets of a share's ranges on one of its owner's rails. It imports all of them or none.
func (c *keyCache) get(q nic.Queue, share *wire.Keys, rail int) ([]nic.Target, error) {
	if k := c.byShare[share]; k != nil {
		c.latest = k
		return k.targets, nil
	}
	k := &importedKeys{share: share, targets: make([]nic.Target, 0, len(share.Ends))}
	for i := range share.Ends {
		target, err := q.ImportKey(share.Key(i, rail))
		if err != nil {
			k.release(q)
			return nil, fmt.Errorf("a share's remote key could not be imported: %w", err)
		}
		k.targets = append(k.targets, target)
	}
	for c.count > 0 && c.count+len(k.targets) > maxImportedKeys {
		c.evict(c.byAge.First().Value.share)
	}
	if c.byShare == nil {
		c.byShare = make(map[*wire.Keys]*importedKeys)
	}
	c.byShare[share], c.count = k, c.count+len(k.targets)
	c.byAge.Push(&k.entry, k)
	c.latest = k
	return k.targets, nil
}

// evict reports whether the share's keys had been imported. It cannot release them, since a batch that is being
// filled may have them and has no slot yet.
func (c *keyCache) evict(share *wire.Keys) bool {
	k := c.byShare[share]
	if k == nil {
		return false
	}
	if c.latest == k {
		c.latest = nil
	}
	delete(c.byShare, share)
	k.entry.Leave()
	k.users = math.MaxUint64
	c.evicted, c.count = append(c.evicted, k), c.count-len(k.targets)
	return true
}

// releaseUnused releases the evicted keys whose slots have all completed. No batch is being filled.
func (c *keyCache) releaseUnused(q nic.Queue, posted uint64) {
	c.evicted = slices.DeleteFunc(c.evicted, func(k *importedKeys) bool {
		k.users &= posted
		if k.users == 0 {
			k.release(q)
		}
		return k.users == 0
	})
}

// releaseAll follows the queue's Close.
func (c *keyCache) releaseAll(q nic.Queue) {
	for share := range c.byShare {
		c.evict(share)
	}
	c.releaseUnused(q, 0)
}

func (k *importedKeys) release(q nic.Queue) {
	for _, target := range k.targets {
		q.ReleaseKey(target)
	}
}

// A ringKey is the key of the peer's ring, as one queue has imported it.
type ringKey struct {
	nic.Target
	imported bool
}

func (k *ringKey) importOn(q nic.Queue, packed []byte) (err error) {
	k.Target, err = q.ImportKey(packed)
	k.imported = err == nil
	return err
}

func (k *ringKey) release(q nic.Queue) {
	if k.imported {
		k.imported = false
		q.ReleaseKey(k.Target)
	}
}

// at returns the place of one of the ring's units.
func (k *ringKey) at(index uint32) nic.Target {
	return nic.Target{Address: k.Address + uint64(index)*unit, Key: k.Key}
}
