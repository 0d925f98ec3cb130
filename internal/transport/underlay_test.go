package transport

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type streamConn struct {
	net.Conn
	stream io.Reader
}

func (c streamConn) Read(p []byte) (int, error) { return c.stream.Read(p) }

func TestAnUnderlayNeverReadsPastARecord(t *testing.T) {
	var records [][]byte
	for _, size := range []int{300, 0, 1, 20} {
		records = append(records, append([]byte{23, 3, 3, byte(size >> 8), byte(size)}, Noise(1, size)...))
	}
	for _, room := range []int{1, 3, 7, 1000} {
		u := &Underlay{Conn: streamConn{stream: bytes.NewReader(slices.Concat(records...))}}
		for _, want := range records {
			var got []byte
			for len(got) < len(want) {
				p := make([]byte, room)
				got = append(got, p[:Must(u.Read(p))]...)
			}
			WantBytes(t, got, want)
		}
	}
}
