package rails_test

import (
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAShareWithKeysEndsWhenAConditionFails(t *testing.T) {
	_, p := newPair(t, softnic.Options{})
	pool, local := Must(p.Owner.Register(Noise(1, 2<<20))).All(), p.Local(make([]byte, 2<<20)).All()
	share, remote := p.Share(pool)
	var word atomic.Uint64
	hook.Follow(pool).Regions()[0].Require([]region.Condition{{Word: &word}})
	wantTransfer(t, p.Start(local, remote.All(), ""))

	word.Store(1)
	Await(t, share.Done(), "the end of the share")
	WantError(t, p.Start(local, remote.All(), "").Wait(), ferry.ErrRevoked)
}
