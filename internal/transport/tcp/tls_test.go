package tcp

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tlsrecord"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// encryptedToItself opens its own records.
func encryptedToItself(t *testing.T, below socket) *tlsSocket {
	s := &tlsSocket{socket: below}
	Check(t, s.setSecrets(Noise(1, tlsrecord.SecretSize), Noise(1, tlsrecord.SecretSize)))
	return s
}

// encryptedLanes have small send buffers, so that records leave in parts. Conceal may hide the connections' type.
func encryptedLanes(t *testing.T, conceal func(net.Conn) net.Conn) (near, far *lane) {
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
		far = toLane(Must(handshake.Accept(Context(t), conceal(accepted), policy, func(string, string) ([]byte, error) { return nil, nil })))
		return nil
	})
	near = toLane(Must(handshake.Dial(Context(t), conceal(dialed), policy, claim)))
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
	bothWays := func(conceal func(net.Conn) net.Conn, bodies [][]byte) {
		near, far := encryptedLanes(t, conceal)
		ctx := Context(t)
		other := Begin(func() error { return exchange(ctx, far, bodies) })
		Check(t, errors.Join(exchange(ctx, near, bodies), Await(t, other, "the other end")))
	}
	bothWays(asItIs, bodies)
	bothWays(func(conn net.Conn) net.Conn { return struct{ net.Conn }{conn} }, bodies[:30]) // over a generic socket
}

func asItIs(conn net.Conn) net.Conn { return conn }

func TestEachDirectionOfEachConnectionHasItsOwnKey(t *testing.T) {
	seen := make(map[string]bool)
	for range 2 {
		near, far := encryptedLanes(t, asItIs)
		for _, l := range []*lane{near, far} {
			s := l.socket.(*tlsSocket)
			s.write([][]byte{make([]byte, 32)}, 32)
			seen[string(s.out)] = true
		}
	}
	if len(seen) != 4 {
		t.Errorf("four sockets made %d different records of the same bytes", len(seen))
	}
}

func TestNoByteOfAChangedRecordReachesTheUser(t *testing.T) {
	const changed = 3 // which record
	below, body, got := new(shortIOSocket), bytes.Repeat([]byte{1}, 6*tlsrecord.MaxContent), make([]byte, 6*tlsrecord.MaxContent)
	l := newLane(encryptedToItself(t, below))
	Check(t, l.Send(&transport.Frame{Head: make([]byte, wire.HeaderSize), Body: [][]byte{body}, Size: len(body)}))
	below.stream.Bytes()[changed*(tlsrecord.MaxContent+tlsrecord.Overhead)+1000] ^= 2

	done, size := 0, awaitHead(t, l)
	var err error
	for range 10 { // the error must last
		var n int
		n, err = l.Read([][]byte{got[done:]}, size-done, memcopy.Cached)
		done += n
	}
	p := prefix{head: wire.HeaderSize}
	p.alignBodyWith(hostmem.Address(body))
	want := changed*tlsrecord.MaxContent - prefixSize - p.head - p.gap
	if !errors.Is(err, tlsrecord.ErrNotAuthentic) || done != want {
		t.Errorf("read %d bytes and then %v, want the %d before the record", done, err, want)
	}
	WantBytes(t, got, append(body[:want], make([]byte, size-want)...))
}

// An endingSocket's connection ends after its stream.
type endingSocket struct{ shortIOSocket }

func (s *endingSocket) read(into [][]byte) (int, error) {
	if s.stream.Len() == 0 {
		return 0, io.EOF
	}
	return s.shortIOSocket.read(into)
}

func TestAStreamThatIsCutShortGivesOnlyWholeRecordsAndThenAnError(t *testing.T) {
	const record = tlsrecord.MaxContent + tlsrecord.Overhead
	content := Noise(1, 3*tlsrecord.MaxContent)
	for _, kept := range []int{0, 1, tlsrecord.HeaderSize, record - 1, record, record + 1, 3*record - 1} {
		below, got := new(endingSocket), make([]byte, len(content))
		s := encryptedToItself(t, below)
		s.write([][]byte{content}, len(content))
		s.flush()
		below.stream.Truncate(kept)

		done := 0
		var err error
		for range 10 {
			var n int
			n, err = s.read([][]byte{got[done:]})
			done += n
		}
		if want := kept / record * tlsrecord.MaxContent; !errors.Is(err, io.EOF) || done != want {
			t.Errorf("%d bytes gave %d and then %v, want %d", kept, done, err, want)
		}
		WantBytes(t, got[:done], content[:done])
	}
}

func TestOnlyABulkLaneSealsAWholeFrameBeforeItSends(t *testing.T) {
	for bulk, want := range map[bool]int{false: 4, true: 1} {
		below, body := new(shortIOSocket), make([]byte, wire.MaxBody)
		s := encryptedToItself(t, below)
		s.bulk = bulk
		Check(t, newLane(s).Send(&transport.Frame{Head: body[:wire.HeaderSize], Body: split(body, 1024), Size: len(body)}))
		if below.calls != want {
			t.Errorf("with bulk %t, a frame took %d calls", bulk, below.calls)
		}
	}
}

// An end in FIPS 140 mode offers no protocol.
func TestRecordsStayWithTheStandardLibraryUnlessBothEndsOfferOtherwise(t *testing.T) {
	for _, dialerOffers := range []bool{false, true} {
		dialer, acceptor := Certified(1), Certified(1)
		dialer.ServerName, acceptor.SessionTicketsDisabled = "127.0.0.1", true
		if dialerOffers {
			dialer.NextProtos = []string{transport.OwnRecords}
		} else {
			acceptor.NextProtos = []string{transport.OwnRecords}
		}
		dialed, accepted := net.Pipe()
		client, server := tls.Client(&transport.Underlay{Conn: dialed, Dialed: true}, dialer), tls.Server(&transport.Underlay{Conn: accepted}, acceptor)
		answered := Begin(server.Handshake)
		Check(t, errors.Join(client.Handshake(), Await(t, answered, "the acceptor")))
		near, far := newLane(newSocket(client)), newLane(newSocket(server))
		t.Cleanup(near.Close)
		t.Cleanup(far.Close)
		if _, ok := near.socket.(*genericSocket); !ok {
			t.Fatalf("the socket is a %T", near.socket)
		}
		bodies := [][]byte{Noise(1, 10), Noise(2, 100_000)}
		other := Begin(func() error { return exchange(Context(t), far, bodies) })
		Check(t, errors.Join(exchange(Context(t), near, bodies), Await(t, other, "the other end")))
	}
}
