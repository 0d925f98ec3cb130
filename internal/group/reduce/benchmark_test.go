package reduce

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

type combiner func(t Type, op Op, dst, a, b []byte)

// eachWay measures the kernels, the generic version, and a copy of one operand
// as a baseline.
func eachWay(b *testing.B, name string, measure func(*testing.B, combiner)) {
	b.Run(name+"/kernel", func(b *testing.B) { measure(b, Combine) })
	b.Run(name+"/generic", func(b *testing.B) { measure(b, combineGeneric) })
	b.Run(name+"/copy", func(b *testing.B) { measure(b, func(_ Type, _ Op, dst, _, y []byte) { copy(dst, y) }) })
}

// ordinary returns bytes that are normal numbers in every type, since subnormal ones are slow.
func ordinary(size int) []byte { return Filled(0x3f, size) }

func repeatedly(typ Type, op Op, size int) func(*testing.B, combiner) {
	return func(b *testing.B, combine combiner) {
		dst, x, y := ordinary(size), ordinary(size), ordinary(size)
		b.SetBytes(int64(size))
		for b.Loop() {
			combine(typ, op, dst, x, y)
		}
	}
}

func BenchmarkInCache(b *testing.B) {
	for typ := Int8; typ.Valid(); typ++ {
		for op := Sum; op.Valid(); op++ {
			eachWay(b, fmt.Sprintf("%v/%v", typ, op), repeatedly(typ, op, 8<<10))
		}
	}
}

func BenchmarkFloat32Sum(b *testing.B) {
	for _, size := range []int{64, 256 << 10, 64 << 20} {
		eachWay(b, fmt.Sprint(size), repeatedly(Float32, Sum, size))
	}
}

// The two goroutines spin, so that each keeps a core of its own.
func BenchmarkFloat32SumOfAnotherCoresWrites(b *testing.B) {
	if runtime.GOMAXPROCS(0) == 1 {
		b.Skip("needs two cores")
	}
	const size = 256 << 10
	eachWay(b, fmt.Sprint(size), func(b *testing.B, combine combiner) {
		dst, own, source, fresh := ordinary(size), ordinary(size), ordinary(size), ordinary(size)
		var written, finished atomic.Bool
		defer finished.Store(true)
		go func() {
			for !finished.Load() {
				if !written.Load() {
					copy(fresh, source)
					written.Store(true)
				}
			}
		}()
		var spent time.Duration
		for b.Loop() {
			for !written.Load() {
				continue
			}
			start := time.Now()
			combine(Float32, Sum, dst, own, fresh)
			spent += time.Since(start)
			written.Store(false)
		}
		b.ReportMetric(float64(spent)/float64(b.N), "ns/op")
		b.ReportMetric(size*float64(b.N)/1e6/spent.Seconds(), "MB/s")
	})
}
