package uring

import (
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// idleTimeout is how long a ring is kept for the next batch. Rings belong to the process, not to a file, so
// that opening a file for each batch does not make one.
const idleTimeout = 100 * time.Millisecond

var idle struct {
	sync.Mutex
	rings    []*ring // the longest idle first
	sweeping bool
}

// Do performs the operations, in any order. If it fails, some of them may not have been submitted.
func Do(write bool, ops []Op) error {
	r, err := take()
	if err != nil {
		return err
	}
	if err := r.execute(write, ops); err != nil {
		r.close()
		return err
	}
	put(r)
	return nil
}

func take() (*ring, error) {
	idle.Lock()
	last := len(idle.rings) - 1
	if last < 0 {
		idle.Unlock()
		return newRing()
	}
	defer idle.Unlock()
	r := idle.rings[last]
	idle.rings = idle.rings[:last]
	return r, nil
}

func put(r *ring) {
	idle.Lock()
	defer idle.Unlock()
	r.idleSince = clock.Now()
	idle.rings = append(idle.rings, r)
	if !idle.sweeping {
		idle.sweeping = true
		time.AfterFunc(idleTimeout, sweep)
	}
}

func sweep() {
	idle.Lock()
	defer idle.Unlock()
	for len(idle.rings) > 0 && clock.Now()-idle.rings[0].idleSince >= idleTimeout {
		idle.rings[0].close()
		idle.rings = slices.Delete(idle.rings, 0, 1)
	}
	idle.sweeping = len(idle.rings) > 0
	if idle.sweeping {
		time.AfterFunc(idleTimeout-(clock.Now()-idle.rings[0].idleSince), sweep)
	}
}
