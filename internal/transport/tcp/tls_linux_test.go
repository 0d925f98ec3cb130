package tcp

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// encryptedLanes have small send buffers, so that records leave in parts.
func encryptedLanes(t *testing.T) (near, far *lane) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialed, accepted := Must(net.Dial("tcp", listener.Addr().String())), Must(listener.Accept())
	Check(t, errors.Join(dialed.(*net.TCPConn).SetWriteBuffer(70_000), accepted.(*net.TCPConn).SetWriteBuffer(70_000)))
	policy, claim := handshake.Policy{Encryption: handshake.EncryptionOn}, handshake.Credential{Kind: handshake.Secret}
	toLane := func(conn *handshake.Conn) *lane {
		l := newLane(newSocket(Must(conn.Detach())).(*tlsSocket))
		t.Cleanup(l.Close)
		return l
	}
	answered := Begin(func() error {
		far = toLane(Must(handshake.Accept(Context(t), accepted, policy, func(string, string) ([]byte, error) { return nil, nil })))
		return nil
	})
	near = toLane(Must(handshake.Dial(Context(t), dialed, policy, claim)))
	Check(t, Await(t, answered, "the acceptor"))
	return near, far
}

// exchange sends each body and an empty frame, once the two before have come from the other end too. Only the lane ends its sleeps.
func exchange(ctx context.Context, l *lane, bodies [][]byte) error {
	woken := make(chan struct{}, 1)
	l.OnReady(func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	for i, want := range bodies {
		got, source := make([]byte, len(want)), bytes.Clone(want)
		_ = l.Send(&transport.Frame{Head: make([]byte, wire.HeaderSize), Body: [][]byte{source}, Size: len(source)})
		clear(source) // the lane must be done with it
		_ = l.Send(&transport.Frame{Head: make([]byte, wire.HeaderSize)})
		for done := -1; ctx.Err() == nil; { // each head counts as one
			if len(woken) > 0 {
				<-woken
			}
			l.Flush()
			if l.CanSend(0) && done > len(got) {
				break
			}
			var n int
			var err error
			if done < 0 || done == len(got) {
				var head []byte
				head, _, err = l.Next()
				n = min(len(head), 1)
			} else if done < len(got) {
				n, err = l.Read([][]byte{got[done:]}, len(got)-done, memcopy.Cached)
			}
			if err != nil {
				return err
			}
			done += n
			if i%7 == 0 {
				l.Trim()
			}
			if n == 0 && l.Sleep(false) {
				select {
				case <-woken:
				case <-ctx.Done():
				}
				l.Awake()
			}
		}
		if ctx.Err() != nil || !bytes.Equal(got, want) {
			return errors.Join(errors.New("a body has not come whole"), ctx.Err())
		}
	}
	return nil
}

// There are no heartbeats here, which would hide a lost wake-up.
func TestAnEncryptedLaneNeverSleepsOnWhatItHolds(t *testing.T) {
	random, content := rand.New(rand.NewPCG(3, 4)), Noise(1, 2*wire.MaxBody)
	edges := []int{idleRead, 16 * idleRead, readAhead, 2 * readAhead, tlsBatch, wire.MaxBody} // of buffers and records
	var bodies [][]byte
	for range 200 {
		bodies = append(bodies, content[random.IntN(wire.MaxBody):][:edges[random.IntN(len(edges))]-8*random.IntN(6)])
	}
	near, far := encryptedLanes(t)
	ctx := Context(t)
	other := Begin(func() error { return exchange(ctx, far, bodies) })
	Check(t, errors.Join(exchange(ctx, near, bodies), Await(t, other, "the other end")))
}
