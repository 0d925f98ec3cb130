package rails_test

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestTheKeysOfAllOpenSharesAreValidatedTogether(t *testing.T) {
	_, p := newPair(t, softnic.Options{})
	pool, local := Must(p.Owner.Register(make([]byte, 1000))), p.Local(make([]byte, 1000))
	unused := make([]*ferry.Region, 2000)
	for i := range unused {
		_, unused[i] = p.Share(pool.All())
	}
	closed, stale := p.Share(pool.All())
	Check(t, closed.Close()) // which resets the queue
	p.Share(pool.All())      // and this takes the same key
	WantError(t, p.Copy(local.All(), stale.All()), ferry.ErrRevoked)

	// No share is read twice, so no frame of its own can have validated it.
	Eventually(t, "a share's first read after the reset to be zero-copy", func() bool {
		if len(unused) == 0 {
			t.Fatal("the first read of every share went as a frame")
		}
		read := p.Start(local.All(), unused[0].All(), "")
		unused = unused[1:]
		return read.Wait() == nil && read.Fallback() == nil
	})
	WantError(t, p.Copy(local.All(), stale.All()), ferry.ErrRevoked)
}
