package fault

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestDelayLineKeepsBytesAndCountsRoundTrips(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	Begin(func() error {
		echo := Must(listener.Accept())
		defer echo.Close()
		_, err := io.Copy(echo, struct{ io.Reader }{echo}) // not by splice, whose pipes Go keeps
		return err
	})
	const roundTrip = 4 * time.Millisecond
	line, began := NewDelayLine(t, listener.Addr().String(), roundTrip, 0), time.Now()
	conn := Must(net.Dial("tcp", line.Addr())).(*net.TCPConn)
	defer conn.Close()
	for range 3 {
		Must(conn.Write([]byte{1}))
		Must(conn.Read(make([]byte, 1)))
	}
	if got, took := line.RoundTrips(), time.Since(began); got != 4 || took < 4*roundTrip {
		t.Errorf("a handshake and three echoes took %d round trips and %v", got, took)
	}
	sent := Noise(1, 24<<20)
	Begin(func() error {
		Must(conn.Write(sent))
		return conn.CloseWrite()
	})
	WantBytes(t, Must(io.ReadAll(conn)), sent)
}

func BenchmarkPlainSocketThroughDelayLine(b *testing.B) {
	cpu := func() float64 {
		var usage syscall.Rusage
		Check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	}
	for _, roundTrip := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
		for name, rate := range map[string]float64{"unlimited": 0, "1GBps": 1e9} {
			b.Run(roundTrip.String()+"/"+name, func(b *testing.B) {
				began, before := time.Now(), cpu()
				for b.Loop() {
					b.ReportMetric(SocketRate(b, roundTrip, rate, time.Second/2)/1e6, "MB/s")
				}
				b.ReportMetric((cpu()-before)/time.Since(began).Seconds(), "cores")
			})
		}
	}
}
