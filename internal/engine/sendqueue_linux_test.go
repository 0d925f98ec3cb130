package engine

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
)

func TestSmallTransfersThatWantEverySlotDoNotStarveALargeOne(t *testing.T) {
	const small, large = 64 << 10, 1 << 20
	owner, initiator := newAgent(t, shm.Transport{}), newAgent(t, shm.Transport{})
	p := Must(initiator.Connect(t.Context(), owner.Ticket()))
	share := Must(owner.Share(list.Range(Must(owner.Alloc(large)).Region, 0, large), ShareOptions{Readable: true}))
	remote, local := Must(p.Open(t.Context(), share.Name())).Region, Must(initiator.Alloc(large)).Region
	start := func(size int64) *Request {
		r := Must(initiator.Prepare(list.Range(local, 0, size), list.Range(remote, 0, size)))
		Check(t, r.Start(t.Context(), nil))
		return r
	}

	lane := p.currentLink().first
	Eventually(t, "the lane", lane.take)
	var last *Request
	for range 1000 {
		last = start(small)
	}
	beside := start(large)
	lane.leave()
	Check(t, beside.Wait())
	Check(t, last.Wait())
	if late := beside.began + beside.took - last.began - last.took; late > 0 {
		t.Fatalf("the large transfer ended %v after all the small ones", late)
	}
}
