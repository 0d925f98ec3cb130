package kvbench

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestVerificationSeesEveryByte(t *testing.T) {
	agent := Must(ferry.NewAgent("both", ferry.Config{}))
	defer agent.Close()
	for _, s := range []group{
		{Regions: 2, Rows: 1, Piece: 12, Widths: [2]int{1, 1}},
		{Regions: 2, Rows: 2, Piece: 12, Widths: [2]int{4, 1}},
		{Regions: 2, Rows: 2, Piece: 12, Widths: [2]int{1, 2}},
		{Regions: 2, Rows: 1, Piece: 12, Widths: [2]int{1, 2}},
	} {
		from, to := pool{s, 0, 7, prefill, 0}, pool{s, 0, 7, decode, 1}
		pairs := shape{groups: []group{s, s}}.onePair([2]int{0, 1})
		moved := pairs[0].Slots[0]
		source, destination := Must(from.allocate(agent, "register", 0)), Must(to.allocate(agent, "alloc", 0))
		pages := span{5, 3} // which goes round the end
		move := func(taken span) {
			src := ferry.Concat(from.pick(from.pieces(regionsOf(source), moved[prefill]), taken)...)
			if src.Size() != int64(3*s.Regions*s.Rows*s.Piece) {
				t.Fatalf("%+v: a list has %d bytes", s, src.Size())
			}
			Check(t, agent.Copy(t.Context(), ferry.Concat(to.pick(to.pieces(regionsOf(destination), moved[decode]), pages)...), src, ferry.CopyOptions{}))
		}
		move(pages)
		Check(t, to.verify(destination, pages, pairs))
		WantError(t, to.verify(destination, pages, pairs), nil, "does not hold") // the same pages again, with nothing moved
		move(pages)
		WantError(t, pool{s, 1, 7, decode, 1}.verify(destination, pages, pairs), nil, "verification failed") // another group's bytes
		otherRank := shape{groups: []group{s}}.onePair([2]int{2, 1})
		WantError(t, to.verify(destination, pages, otherRank), nil, "does not hold", "rank 2")
		move(span{6, 3})
		WantError(t, to.verify(destination, pages, pairs), nil, "does not hold")

		page := destination[1].Bytes()[to.pageAt(7)*s.pageSize(decode):][:s.pageSize(decode)]
		for i := range page {
			move(pages)
			page[i]++
			WantError(t, to.verify(destination, pages, pairs), nil, "verification failed: in region 0/1")
			page[i]--
		}
	}
}
