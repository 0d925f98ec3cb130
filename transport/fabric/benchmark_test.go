package fabric_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/transport/fabric"
)

// BenchmarkASharePerRequest takes turns between copies with a share of a whole pool, and with a share of only their blocks,
// which they make, open and close. It reports the speed of the second as a part of the first's.
func BenchmarkASharePerRequest(b *testing.B) {
	fabrictest.NeedReads(b)
	const blockSize, blocks, picked = 16 << 10, 8192, 4096
	for name, access := range map[string]ferry.Access{"read": ferry.Read, "write": ferry.Write} {
		b.Run(name, func(b *testing.B) {
			p := harness(fabric.Options{Provider: "tcp"}).NewPair(b)
			p.Ctx = b.Context()
			pool, local := Must(p.Owner.Alloc(blocks*blockSize)), Must(p.Initiator.Alloc(blocks*blockSize))
			_, whole := p.Share(pool.All())
			Check(b, errors.Join(pool.Expose(), local.Expose()))
			ids, mine := rand.Perm(blocks)[:picked], local.Blocks(blockSize).Pick(rand.Perm(blocks)[:picked])
			transfer := func(remote ferry.List) {
				dst, src := mine, remote
				if access == ferry.Write {
					dst, src = src, dst
				}
				request := p.Start(dst, src, "")
				Check(b, errors.Join(request.Wait(), request.Fallback()))
			}
			var withWhole, withOwn time.Duration
			for b.Loop() {
				start := time.Now()
				transfer(whole.Blocks(blockSize).Pick(ids))
				between := time.Now()
				share := Must(p.Owner.Share(pool.Blocks(blockSize).Pick(ids), ferry.ShareOptions{Access: access}))
				remote := Must(p.Peer.Open(p.Ctx, share.Name()))
				transfer(remote.All())
				Check(b, errors.Join(remote.Close(), share.Close()))
				withWhole, withOwn = withWhole+between.Sub(start), withOwn+time.Since(between)
			}
			b.ReportMetric(float64(withWhole)/float64(withOwn), "own/whole")
			b.ReportMetric(float64(b.N)*picked*blockSize/1e6/withOwn.Seconds(), "own-MB/s")
		})
	}
}
