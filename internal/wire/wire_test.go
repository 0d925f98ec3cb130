package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func encode(extents ...Extent) []byte {
	var w ExtentWriter
	for _, e := range extents {
		w.Add(e)
	}
	return w.Bytes
}

// These bytes are version 2. If they must change, so must Version.
func TestTheEncodingIsFixed(t *testing.T) {
	var message bytes.Buffer
	if err := Send(&message, Join{Session: "s"}); err != nil {
		t.Fatal(err)
	}
	for want, got := range map[string][]byte{
		"4645525259 03 0200": Preamble{true, true}.Append(nil),
		"01010230 04000000":  Header{OpWrite, 2, 3, FlagNotify, 4}.Append(nil),
		"0700000000000000 10000000 02000000 2000000000000000 0001000000000000": encode(Extent{7, 32, 16}, Extent{7, 256, 16}),
		"0700000000000000 0010000000000000 0500":                               Descriptor{ID: 7, Size: 4096, Readable: true, Staged: true}.Append(nil),
		"18000000" + hex.EncodeToString([]byte(`{"body":{"session":"s"}}`)):    message.Bytes(),
	} {
		if hex.EncodeToString(got) != strings.ReplaceAll(want, " ", "") {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestExtentsSurviveTheWire(t *testing.T) {
	want := []Extent{{1, 0, 8}, {1, 64, 8}, {1, 8, 9}, {2, 1 << 50, 9}, {1, 0, 8}}
	if got, size, err := ParseExtents(nil, encode(want...)); err != nil || size != 42 || !slices.Equal(got, want) {
		t.Fatalf("got %v of %d bytes, and error %v", got, size, err)
	}
}

func TestMalformedFramesAreViolations(t *testing.T) {
	extents := func(b []byte) error { _, _, err := ParseExtents(nil, b); return err }
	header := func(b []byte) error { _, _, err := ParseHeader(b); return err }
	descriptor := func(b []byte) error { _, err := ParseDescriptor(b); return err }
	message := func(text string) error { _, err := Receive[Join](strings.NewReader(text)); return err }
	one := encode(Extent{1, 0, 8})
	for name, err := range map[string]error{
		"no extents":                extents(nil),
		"half a group":              extents(one[:10]),
		"missing offset":            extents(one[:20]),
		"empty extent":              extents(encode(Extent{1, 0, 0})),
		"overflowing offset":        extents(encode(Extent{1, math.MaxInt64, 8})),
		"negative offset":           extents(encode(Extent{1, -1, 8})),
		"too many bytes":            extents(encode(Extent{1, 0, MaxBody}, Extent{1, 0, 1})),
		"too many extents":          extents(bytes.Repeat(one, MaxExtents+1)),
		"short header":              header(make([]byte, 7)),
		"unknown operation":         header(Header{Op: OpValidate + 1}.Append(nil)),
		"channel too high":          header(Header{Op: OpNotify, Channel: Channels}.Append(nil)),
		"huge head":                 CheckFrame(MaxHead+1, 0),
		"huge body":                 CheckFrame(HeaderSize, math.MaxUint32),
		"short share descriptor":    descriptor(make([]byte, 16)),
		"negative share descriptor": descriptor(Descriptor{Size: -1}.Append(nil)),
		"huge message":              message("\xff\xff\xff\x7f"),
		"not JSON":                  message("\x01\x00\x00\x00{"),
	} {
		if !errors.Is(err, errs.ErrProtocol) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAFailureKeepsItsKindAndStaysText(t *testing.T) {
	var conn bytes.Buffer
	if err := Refuse(&conn, errs.New(errs.ErrDenied, "no\x1b[2J\n%s", strings.Repeat("x", 5000))); err != nil {
		t.Fatal(err)
	}
	_, err := Receive[Ready](&conn)
	if !errors.Is(err, errs.ErrDenied) || !IsRefusal(err) || strings.ContainsAny(err.Error(), "\x1b\n") || len(err.Error()) > 2*MaxDetail {
		t.Fatalf("got %.100q", err)
	}
	if err := ParseFailure(1000, "a status from a later version"); !strings.Contains(err.Error(), "later version") {
		t.Fatalf("got %v", err)
	}
}

func TestATicketSurvivesAsText(t *testing.T) {
	want := Ticket{Addresses: []string{"127.0.0.1:1", "[fe80::1%lo]:2"}, Instance: InstanceID{1, 0xff}, Key: [32]byte{31: 0xfe}}
	if got, err := ParseTicket(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v and error %v", got, err)
	}
}
