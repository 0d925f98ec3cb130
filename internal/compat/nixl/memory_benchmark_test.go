package nixl

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These are the calls that inference engines make on every step, without the crossing from Python.

const pageSize = 4096

// openPage returns a file of one page, and its row.
func openPage(t testing.TB) (*os.File, []addr.Row) { //nolint:unparam,nolintlint // the tests for Linux use the file
	f := Closing(t, Must(os.Create(filepath.Join(t.TempDir(), "page"))))
	Must(f.Write(Noise(1, pageSize)))
	return f, []addr.Row{{Len: pageSize, Device: uint64(f.Fd())}}
}

func BenchmarkRegisterAndDeregister(b *testing.B) {
	a := start(b, "agent")
	a.register(a.alloc(make([]byte, pageSize))) // so that no table is ever empty
	_, file := openPage(b)
	for _, r := range []addr.Registration{
		{Kind: addr.DRAM, Rows: rowsOf(a.alloc(make([]byte, pageSize))), Backends: ucx},
		{Kind: addr.File, Rows: file, Backends: posix},
	} {
		b.Run(r.Kind.String(), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Must(0, a.Register(r))
				Must(a.Deregister(r.Kind, r.Rows, 0))
			}
		})
	}
}

func BenchmarkPrepareAndClose(b *testing.B) {
	a, owner := start(b, "agent"), start(b, "owner")
	here, there := rowsOf(a.register(a.alloc(make([]byte, pageSize)))), rowsOf(owner.register(owner.alloc(make([]byte, pageSize))))
	a.add(owner.Metadata())
	b.ReportAllocs()
	for b.Loop() {
		Must(a.Prepare(Must(a.List("", addr.DRAM, here)), Must(a.List("owner", addr.DRAM, there)))).Close()
	}
}

// BenchmarkFilePage polls, as NIXL's callers do.
func BenchmarkFilePage(b *testing.B) {
	a, ctx := start(b, "agent"), b.Context()
	memory := rowsOf(a.register(a.alloc(make([]byte, pageSize))))
	_, file := openPage(b)
	Check(b, a.Register(addr.Registration{Kind: addr.File, Rows: file, Backends: posix}))
	for _, way := range []string{"read", "write"} {
		b.Run(way, func(b *testing.B) {
			b.ReportAllocs()
			var took []time.Duration
			for b.Loop() {
				began := clock.Now()
				dst, src := Must(a.List("", addr.DRAM, memory)), Must(a.List("", addr.File, file))
				if way == "write" {
					dst, src = src, dst
				}
				r := Must(a.Prepare(dst, src))
				Must(0, r.Start(ctx, ferry.CopyOptions{}))
				for !Must(r.Poll()) { //nolint:revive // the condition is the loop's work
				}
				r.Close()
				took = append(took, clock.Now()-began)
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2]), "median-ns")
		})
	}
}
