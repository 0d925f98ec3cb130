package e2e

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestLocalCopy(t *testing.T) {
	agent, ctx := newAgent(t, "alone", ferry.Config{}), Context(t)
	for _, rows := range []int{1, 10, 5000} {
		source, dst := Noise(1, rows*600), Must(agent.Alloc(int64(rows*300)))
		var want []byte
		for row := range rows {
			want = append(want, source[row*600+7:][:300]...)
		}
		src := Must(agent.Register(source)).Strided(7, 300, 600, rows)
		Check(t, agent.Copy(ctx, dst.Blocks(4096), src, noOptions))
		WantBytes(t, dst.Bytes(), want)

		clear(dst.Bytes())
		request := Must(agent.Prepare(dst.All(), src))
		Check(t, request.Start(ctx, noOptions))
		Check(t, request.Wait())
		WantBytes(t, dst.Bytes(), want)
		if stats := request.Stats(); stats.Path != "local" || stats.Bytes != dst.Size() {
			t.Fatalf("%+v after %d bytes", stats, dst.Size())
		}
	}
}
