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
		from, to := pool{s, 0, 7, prefill}, pool{s, 0, 7, decode}
		source, destination := Must(from.allocate(agent, "register")), Must(to.allocate(agent, "alloc"))
		pages := span{5, 3} // which goes round the end
		move := func(taken span) {
			src := ferry.Concat(from.pick(from.pieces(source), taken)...)
			if src.Size() != int64(3*s.Regions*s.Rows*s.Piece) {
				t.Fatalf("%+v: a list has %d bytes", s, src.Size())
			}
			Check(t, agent.Copy(t.Context(), ferry.Concat(to.pick(to.pieces(destination), pages)...), src, ferry.CopyOptions{}))
		}
		move(pages)
		Check(t, to.verify(destination, pages))
		WantError(t, to.verify(destination, pages), nil, "does not hold") // the same pages again, with nothing moved
		move(pages)
		WantError(t, pool{s, 1, 7, decode}.verify(destination, pages), nil, "does not hold") // another group's bytes
		move(span{6, 3})
		WantError(t, to.verify(destination, pages), nil, "does not hold")

		page := destination[1].Bytes()[to.pageAt(7)*s.pageSize(decode):][:s.pageSize(decode)]
		for i := range page {
			move(pages)
			page[i]++
			WantError(t, to.verify(destination, pages), nil, "verification failed: in region 0/1")
			page[i]--
		}
	}
}
