package cuda

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
)

// This file serves package kernel. A kernel that uses a ring may be waiting for any of Ferry's copies. So on a GPU that has one,
// no copy may need what can wait for a running kernel: the copy kernel, an allocation, a page lock or a new mapping.

var errRingOpen = errors.New("the GPU has a ring, and the driver might wait for a kernel that is waiting for this copy")

// rings has an *atomic.Int32 for each ordinal that has had any. It is apart from the devices, whose lock is held while the driver waits.
var rings sync.Map

func hasRing(ordinal int) bool {
	count, ok := rings.Load(ordinal)
	return ok && count.(*atomic.Int32).Load() > 0
}

// HostRing returns page-locked memory for a ring of the block's device. free waits for the kernels that may still be
// using it, and is called before the block is closed.
func (b *block) HostRing(size int) (bytes []byte, free func() error, err error) {
	d := b.device
	err = d.context.Do(func(c cu.Current) (err error) {
		bytes, err = c.AllocHost(size)
		return err
	})
	if err != nil {
		return nil, nil, fmt.Errorf("GPU %d: %w", d.ordinal, err)
	}
	count, _ := rings.LoadOrStore(d.ordinal, new(atomic.Int32))
	count.(*atomic.Int32).Add(1)
	return bytes, func() error {
		defer count.(*atomic.Int32).Add(-1)
		// If the wait fails the context has crashed, and runs nothing any more.
		return d.context.Do(func(c cu.Current) error { return errors.Join(c.DrainAll(), c.FreeHost(bytes)) })
	}, nil
}
