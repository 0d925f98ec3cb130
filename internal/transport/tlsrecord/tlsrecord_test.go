package tlsrecord

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func seal(s *Sealer, out, data []byte) []byte {
	out, content := Reserve(Must(s.UpdateKeyIfDue(out)), len(data))
	copy(content, data)
	return s.Seal(out, len(data))
}

// openAll returns the data of a stream's records, up to the first error.
func openAll(o *Opener, stream, scratch []byte) (all []byte, _ error) {
	for len(stream) > 0 {
		record, err := Cut(stream)
		if record == nil {
			return all, errors.Join(err, io.ErrUnexpectedEOF)
		}
		data, _, err := o.Open(record, scratch)
		if err != nil {
			return all, err
		}
		all, stream = append(all, data...), stream[len(record):]
	}
	return all, nil
}

// newPair returns two ends that have used so many records of their first key.
func newPair(used uint64) (*Sealer, *Opener) {
	s, o := Must(NewSealer(Noise(1, SecretSize))), Must(NewOpener(Noise(1, SecretSize)))
	s.keys.sequence, o.keys.sequence = used, used
	return s, o
}

// A bufferConn is a connection until it is given a buffer to read and write.
type bufferConn struct {
	net.Conn
	io.ReadWriter
}

func (c *bufferConn) Read(p []byte) (int, error)  { return c.ReadWriter.Read(p) }
func (c *bufferConn) Write(p []byte) (int, error) { return c.ReadWriter.Write(p) }

// standardServer returns crypto/tls's end of a connection, which now runs on stream, and the traffic secrets by their names.
func standardServer(t *testing.T, stream *bytes.Buffer) (*tls.Conn, map[string][]byte) {
	public, private, err := ed25519.GenerateKey(nil)
	Check(t, err)
	blank := new(x509.Certificate)
	certificate := tls.Certificate{Certificate: [][]byte{Must(x509.CreateCertificate(rand.Reader, blank, blank, public, private))}, PrivateKey: private}
	near, far := net.Pipe()
	defer near.Close()
	defer far.Close()
	var log strings.Builder
	below := &bufferConn{far, far}
	server := tls.Server(below, &tls.Config{
		Certificates: []tls.Certificate{certificate}, KeyLogWriter: &log, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	})
	dialed := Begin(tls.Client(near, &tls.Config{InsecureSkipVerify: true}).Handshake)
	Check(t, errors.Join(server.Handshake(), Await(t, dialed, "the client")))
	if server.ConnectionState().CipherSuite != Suite {
		t.Skip("crypto/tls has no AES instructions here")
	}
	below.ReadWriter = stream
	secrets := make(map[string][]byte)
	for line := range strings.Lines(log.String()) {
		fields := strings.Fields(line)
		secrets[fields[0]] = Must(hex.DecodeString(fields[2]))
	}
	return server, secrets
}

func TestRecordsAreThoseOfTheStandardLibrary(t *testing.T) {
	var stream bytes.Buffer
	server, secrets := standardServer(t, &stream)
	sealer, opener := Must(NewSealer(secrets["CLIENT_TRAFFIC_SECRET_0"])), Must(NewOpener(secrets["SERVER_TRAFFIC_SECRET_0"]))
	for i := range 600 { // past one byte of the sequence number
		want := Noise(byte(i), []int{1, 15, 16, 1000, MaxContent}[i%5])
		if i > 300 && i%100 == 0 {
			stream.Write(Must(sealer.updateKey(nil)))
		}
		stream.Write(seal(sealer, nil, want))
		got := make([]byte, len(want))
		Must(io.ReadFull(server, got))
		WantBytes(t, got, want)

		Must(server.Write(want))
		WantBytes(t, Must(openAll(opener, stream.Next(stream.Len()), make([]byte, 1000+i%2))), want)
	}
}

func TestAKeyIsReplacedAtItsLimit(t *testing.T) {
	sealer, opener := newPair(recordsPerKey - 3)
	var stream []byte
	for _, letter := range []byte("abcde") {
		stream = seal(sealer, stream, []byte{letter})
	}
	WantBytes(t, Must(openAll(opener, stream, nil)), []byte("abcde"))
	if sealer.keys.sequence != 3 || bytes.Equal(sealer.keys.secret, Noise(1, SecretSize)) {
		t.Errorf("the key is the first, or has had %d records", sealer.keys.sequence)
	}
}

func TestAKeyUpdateIsTakenOnlyWhenDue(t *testing.T) {
	sealer, opener := newPair(0)
	_, early := openAll(opener, Must(sealer.updateKey(nil)), nil)
	sealer, opener = newPair(recordsPerKey - 1)
	out, _ := Reserve(nil, 1)
	_, late := openAll(opener, sealer.Seal(out, 1), nil)
	if !errors.Is(early, errs.ErrProtocol) || !errors.Is(late, errs.ErrProtocol) {
		t.Errorf("an early update gave %v, and a missing one %v", early, late)
	}
}

func TestOnlyTheNextRecordOpensAndOnlyUnchanged(t *testing.T) {
	sealer, _ := newPair(0)
	first, second, third := seal(sealer, nil, []byte("one")), seal(sealer, nil, []byte("two")), seal(sealer, nil, []byte("three"))
	wrong := [][]byte{first, third}
	for bit := range 8 * len(second) {
		changed := slices.Clone(second)
		changed[bit/8] ^= 1 << (bit % 8)
		wrong = append(wrong, changed)
	}
	for _, record := range wrong {
		_, opener := newPair(0)
		got, err := openAll(opener, slices.Concat(first, record, make([]byte, MaxContent)), nil)
		if string(got) != "one" || !errors.Is(err, ErrNotAuthentic) {
			t.Fatalf("%x in place of %x gave %q and %v", record, second, got, err)
		}
	}
}

func TestARecordWithNoContentIsRefused(t *testing.T) {
	sealer, opener := newPair(0)
	if _, err := openAll(opener, seal(sealer, nil, nil), nil); err == nil {
		t.Error("it was opened")
	}
}

func TestRecordsAllocateNothing(t *testing.T) {
	sealer, opener := newPair(0)
	data, out := make([]byte, 100), make([]byte, 0, 200)
	if n := testing.AllocsPerRun(10, func() { _, _, _ = opener.Open(seal(sealer, out, data), nil) }); n != 0 {
		t.Errorf("a record takes %v allocations", n)
	}
}
