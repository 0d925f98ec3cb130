package cp_test

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

var lineRate = flag.Float64("rate", 1e9, "the bytes a second of BenchmarkLongLink's line, or 0 for no limit")

// A workload is count files of one size, in directories of 500 that are four levels down.
type workload struct {
	name        string
	count, size int
}

func (w workload) write(b *testing.B) (dir string) {
	dir, block := b.TempDir(), Noise(1, min(w.size, 1<<20))
	for i := range w.count {
		below := fmt.Sprintf("%s/a/b/c/%d", dir, i/500)
		Check(b, os.MkdirAll(below, 0o755))
		f := Must(os.Create(fmt.Sprintf("%s/%d", below, i)))
		for range w.size / len(block) {
			Must(f.Write(block))
		}
		Check(b, f.Close())
	}
	return dir
}

// steadyRate calls run, and returns the bytes a second that pass a line between a third and nine tenths of size.
func steadyRate(line *fault.DelayLine, size int64, run func()) float64 {
	type sample struct {
		at     time.Time
		passed int64
	}
	var samples [2]sample
	ended := make(chan struct{})
	sampled := Begin(func() error {
		ticks := time.Tick(2 * time.Millisecond)
		for i, from := range []int64{size / 3, size * 9 / 10} {
			for line.Passed() < from {
				select {
				case <-ticks:
				case <-ended:
					return nil
				}
			}
			samples[i] = sample{time.Now(), line.Passed()}
		}
		return nil
	})
	func() {
		defer close(ended)
		run()
	}()
	<-sampled
	return float64(samples[1].passed-samples[0].passed) / samples[1].at.Sub(samples[0].at).Seconds()
}

// copyThrough returns the steady rate and the whole time of one copy, from connecting on.
func (w workload) copyThrough(b *testing.B, src string, upload bool, roundTrip time.Duration) (rate float64, took time.Duration) {
	dst := b.TempDir()
	defer func() { Check(b, os.RemoveAll(dst)) }()
	served := src
	if upload {
		served = dst
	}
	server := serve(b, served, fakeTree{})
	line := fault.NewDelayLine(b, server.Addr(), roundTrip, *lineRate)
	from, to := location.URL(line.Reroute(server.Ticket()))+".", dst
	if upload {
		from, to = src+"/.", from
	}
	began := time.Now()
	rate = steadyRate(line, int64(w.count)*int64(w.size), func() { Check(b, copyTo(b, from, to)) })
	return rate, time.Since(began)
}

// tarThrough is copyThrough for tar at each end of a plain socket.
func tarThrough(b *testing.B, src string, roundTrip time.Duration) (took time.Duration) {
	dst, listener := b.TempDir(), Closing(b, Must(net.Listen("tcp", "127.0.0.1:0")))
	defer func() { Check(b, os.RemoveAll(dst)) }()
	line, began := fault.NewDelayLine(b, listener.Addr().String(), roundTrip, *lineRate), time.Now()
	pack, unpack := exec.Command("tar", "-b", "512", "-cf-", "-C", src, "."), exec.Command("tar", "-b", "512", "-B", "-xf-", "-C", dst)
	start := func(tar *exec.Cmd, conn net.Conn, attach func(*os.File)) {
		socket := Must(conn.(*net.TCPConn).File())
		attach(socket)
		Check(b, errors.Join(tar.Start(), socket.Close(), conn.Close()))
	}
	start(pack, Must(net.Dial("tcp", line.Addr())), func(socket *os.File) { pack.Stdout = socket })
	start(unpack, Must(listener.Accept()), func(socket *os.File) { unpack.Stdin = socket })
	Check(b, errors.Join(pack.Wait(), unpack.Wait()))
	return time.Since(began)
}

// BenchmarkLongLink copies through a delay line, in turns with a plain socket. A tree is also compared with tar, and with
// a line that has no delay, since its file system may be the limit. That is the one of TMPDIR.
func BenchmarkLongLink(b *testing.B) {
	for _, w := range []workload{{"2GiB", 1, 2 << 30}, {"1MiB", 2048, 1 << 20}, {"256KiB", 8192, 256 << 10}, {"64KiB", 24576, 64 << 10}, {"4KiB", 30_000, 4 << 10}} {
		b.Run(w.name, func(b *testing.B) {
			src := w.write(b)
			for _, way := range []string{"download", "upload"} {
				for _, roundTrip := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
					b.Run(fmt.Sprint(way, "/", roundTrip), func(b *testing.B) { w.compare(b, src, way == "upload", roundTrip) })
				}
			}
		})
	}
}

func (w workload) compare(b *testing.B, src string, upload bool, roundTrip time.Duration) {
	turns := make(map[string][]float64)
	note := func(unit string, value float64) { turns[unit] = append(turns[unit], value) }
	for b.Loop() {
		// This is the file system's limit. It also makes a virtual machine's host give the pages that the copy will use.
		began := time.Now()
		scratch := w.write(b)
		note("plain-write-MB/s", float64(w.count)*float64(w.size)/time.Since(began).Seconds()/1e6)
		Check(b, os.RemoveAll(scratch))
		rate, took := w.copyThrough(b, src, upload, roundTrip)
		note("MB/s", rate/1e6)
		note("whole-MB/s", float64(w.count)*float64(w.size)/took.Seconds()/1e6)
		note("of-socket", rate/fault.SocketRate(b, roundTrip, *lineRate, time.Second/4))
		if w.size <= 64<<10 {
			near, _ := w.copyThrough(b, src, upload, 0)
			note("of-no-delay", rate/near)
			note("whole-of-tar", tarThrough(b, src, roundTrip).Seconds()/took.Seconds())
		}
	}
	for unit, values := range turns {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}
