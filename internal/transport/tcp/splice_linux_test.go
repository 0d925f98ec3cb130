package tcp

import (
	"net"
	"os"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/splice"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestSplicedFramesArriveWholeThoughTheSocketIsFull(t *testing.T) {
	listener := Closing(t, Must(net.Listen("tcp", "127.0.0.1:0")))
	dialed, accepted := Must(net.Dial("tcp", listener.Addr().String())), Must(listener.Accept())
	Check(t, dialed.(*net.TCPConn).SetWriteBuffer(70_000))
	near, far := newLane(newSocket(dialed)), newLane(newSocket(accepted))
	defer near.Close()
	defer far.Close()
	content, head := Noise(1, wire.MaxBody), make([]byte, wire.HeaderSize)
	file := int(Closing(t, Must(os.Open(TempFile(t, "file", content)))).Fd())

	for _, size := range []int{100, wire.MaxBody, 5000} {
		var pipe splice.Pipe
		if !near.CanSplice() || !near.CanSend(size) || !pipe.Fill(file, 0, size) {
			t.Fatal("the lane cannot splice")
		}
		Check(t, near.Send(&transport.Frame{Head: head})) // which it holds back
		Check(t, near.Splice(head, pipe.Descriptor(), size))
		pipe.Close()
		if near.stalled != (size == wire.MaxBody) {
			t.Errorf("after %d bytes, stalled is %t", size, near.stalled)
		}
		got, heads, done := make([]byte, size), 0, 0
		Eventually(t, "both frames", func() bool {
			near.Flush()
			if heads == 2 {
				done += Must(far.Read([][]byte{got[done:]}, size-done, memcopy.Cached))
			} else if head, _, _ := far.Next(); head != nil {
				heads++
			}
			return done == size
		})
		WantBytes(t, got, content[:size])
	}
}

func TestAnEncryptedLaneCannotSplice(t *testing.T) {
	if near, _ := encryptedLanes(t, asItIs); near.CanSplice() {
		t.Error("it would send a file in the clear")
	}
}
