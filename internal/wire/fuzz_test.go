package wire

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// seed adds each encoding with its near misses: one byte short, and one byte over.
func seed(f *testing.F, encodings ...[]byte) {
	f.Add([]byte{})
	for _, b := range encodings {
		f.Add(b)
		f.Add(b[:len(b)-1])
		f.Add(append(slices.Clip(b), 0xff))
	}
}

// refused reports whether there is an error, which must be a violation.
func refused(t *testing.T, err error) bool {
	t.Helper()
	if err != nil {
		WantError(t, err, errs.ErrProtocol)
		WantPlainText(t, err)
	}
	return err != nil
}

func FuzzPreamble(f *testing.F) {
	seed(f, []byte("FERRY\x00\x02\x00"), []byte("FERRY\x01\x02\x00"), []byte("FERRY\xfe\x02\x00"), []byte("FERRY\x00\x01\x00"), []byte("FERRy\x00\x02\x00"))
	f.Fuzz(func(t *testing.T, b []byte) {
		in := bytes.NewReader(b)
		got, err := ReceivePreamble(in)
		var want error
		switch {
		case len(b) == 0:
			want = io.EOF
		case len(b) < 8:
			want = io.ErrUnexpectedEOF
		case string(b[:5]) != magic || le.Uint16(b[6:]) != Version:
			want = errs.ErrProtocol
		case got != Preamble{b[5]&1 != 0, b[5]&2 != 0}:
			t.Fatalf("flags %#x gave %+v", b[5], got)
		}
		if !errors.Is(err, want) || in.Len() != max(len(b)-8, 0) {
			t.Fatalf("got %v with %d bytes left, want %v", err, in.Len(), want)
		}
	})
}

func FuzzSetUpMessage(f *testing.F) {
	key := Noise(1, 32)
	for _, message := range []any{
		Challenge{key},
		Hello{"stream", "S", key, key},
		Welcome{key},
		Identity{"name", 1e9, key, key},
		Join{"S", true, "R", &Try{Transport: "tcp", Fallback: "why", MaxLanes: 5}},
		Transports{List: []Transport{{"rdma", StatusFailed, "why"}, {Name: "tcp"}}, Beacon: true},
		Joined{true, true, true, "S"},
		Try{Transport: "tcp", Fallback: "why", MaxLanes: 5},
		Offer{"@ferry-S", "S", 3},
		Ready{},
	} {
		var b bytes.Buffer
		Check(f, Send(&b, message))
		seed(f, b.Bytes())
	}
	for _, text := range []string{
		`{"status":3,"detail":"\u001b[2J\n"}`, `{"status":-1}`, `{"body":null}`, `{"body":{"nonce":"!"}}`, "\x1b",
		strings.Repeat(" ", maxMessage-2) + "{}", strings.Repeat(" ", maxMessage-1) + "{}",
	} {
		f.Add(append(le.AppendUint32(nil, uint32(len(text))), text...))
	}
	f.Add([]byte("\x00\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, check := range []func(*testing.T, []byte){
			receives[Challenge], receives[Hello], receives[Welcome], receives[Identity], receives[Join],
			receives[Transports], receives[Joined], receives[Try], receives[Offer], receives[Ready],
		} {
			check(t, b)
		}
	})
}

func receives[M any](t *testing.T, b []byte) {
	in := bytes.NewReader(b)
	message, err := Receive[M](in)
	switch taken := len(b) - in.Len(); {
	case len(b) >= 4 && le.Uint32(b) > maxMessage:
		WantError(t, err, errs.ErrProtocol)
		if taken != 4 {
			t.Fatalf("%d bytes of an overlong message were read", taken)
		}
	case len(b) < 4 || int(le.Uint32(b)) > len(b)-4:
		if !errors.Is(err, io.EOF) {
			WantError(t, err, io.ErrUnexpectedEOF)
		}
	case taken != 4+int(le.Uint32(b)):
		t.Fatalf("%d bytes were read for a message of %d", taken, le.Uint32(b))
	case IsRefusal(err):
		WantPlainText(t, err)
	case !refused(t, err):
		var first, second bytes.Buffer
		Check(t, Send(&first, message))
		if first.Len() <= maxMessage { // escapes can make it longer
			Check(t, Send(&second, Must(Receive[M](bytes.NewReader(first.Bytes())))))
			WantBytes(t, second.Bytes(), first.Bytes())
		}
	}
}

func FuzzHeader(f *testing.F) {
	for _, h := range []Header{{OpWrite, Slots - 1, Channels - 1, 0xff, 9}, {Op: OpMessage}, {}, {Op: OpValidate + 1}, {Op: OpNotify, Channel: Channels}} {
		seed(f, h.Append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		h, rest, err := ParseHeader(b)
		if valid := len(b) >= 8 && b[0] >= 1 && Op(b[0]) <= OpValidate && b[3]>>4 < Channels; refused(t, err) == valid {
			t.Fatalf("got %+v and error %v", h, err)
		} else if valid {
			WantBytes(t, append(h.Append(nil), rest...), b)
		}
	})
}

func FuzzExtents(f *testing.F) {
	one := encode(Extent{1, 0, 8})
	group := func(length, count uint32) []byte {
		return slices.Concat(one[:8], le.AppendUint32(le.AppendUint32(nil, length), count), one[16:])
	}
	seed(f, encode(Extent{1, 0, 8}, Extent{1, 64, 8}, Extent{2, 1 << 50, 9}), encode(Extent{1, math.MaxInt64 - MaxBody, MaxBody}),
		encode(Extent{1, math.MaxInt64, 1}), encode(Extent{1, -1, 8}), encode(Extent{1, 0, MaxBody}, Extent{1, 0, 1}),
		group(0, 1), group(8, 2), append(group(8, 0)[:groupSize], one...), group(math.MaxUint32, math.MaxUint32))
	f.Add(encode(slices.Repeat([]Extent{{1, 0, 1}}, MaxExtents+1)...))
	f.Fuzz(func(t *testing.T, b []byte) {
		extents, size, err := ParseExtents(nil, b)
		if refused(t, err) {
			return
		}
		sum := 0
		for _, e := range extents {
			sum += int(e.Len)
			if e.Off < 0 || e.Len < 1 || e.Off+e.Len < 0 {
				t.Fatalf("got %+v", e)
			}
		}
		if n := len(extents); n < 1 || n > MaxExtents || cap(extents) > 2*MaxExtents || size != sum || size > MaxBody {
			t.Fatalf("got %d extents of %d bytes, said to be %d, with room for %d", n, sum, size, cap(extents))
		}
		if again, _, err := ParseExtents(nil, encode(extents...)); !slices.Equal(again, extents) {
			t.Fatalf("%v came back as %v, with error %v", extents, again, err)
		}
	})
}

func FuzzDescriptor(f *testing.F) {
	keys := &Keys{Rails: 2, Ends: []int64{10, 4096}, Packed: [][]byte{{1, 2}, {3, 4}, {5, 6}, {7, 8}}}
	seed(f, Descriptor{ID: 7, Size: 4096, Readable: true, Staged: true, Objects: true}.Append(nil), Descriptor{Size: math.MaxInt64, Writable: true}.Append(nil),
		Descriptor{Size: -1}.Append(nil), Descriptor{Size: 4096, Keys: keys}.Append(nil), Descriptor{Size: 4097, Keys: keys}.Append(nil),
		Descriptor{Size: 1, Unkeyed: "why"}.Append(nil), Descriptor{Size: 4096, Keys: keys, Mappable: Mappable{LayoutSize: 53}}.Append(nil),
		Descriptor{Unkeyed: "why", Unmapped: "because"}.Append(nil), Descriptor{Size: math.MaxInt64, Mappable: Mappable{LayoutSize: 1}}.Append(nil),
		Descriptor{Size: 1, Mappable: Mappable{LayoutSize: 53}, Exposed: 60, Pulls: true, Unkeyed: "why"}.Append(nil), Descriptor{Size: math.MaxInt64, Exposed: 1}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		g, err := ParseDescriptor(b)
		malformed := len(b) < descriptorSize || b[15] >= 0x80
		if refused(t, err) {
			if !malformed && b[16] < 16 && b[17]&1 == 0 {
				t.Fatal(err)
			}
			return
		}
		if k := g.Keys; malformed || (k != nil && (len(k.Packed) != k.Rails.Len()*len(k.Ends) || !slices.IsSorted(k.Ends) || (g.Size > 0 && k.Ends[len(k.Ends)-1] != g.Size))) {
			t.Fatalf("got %+v with keys %+v", g, k)
		}
		WantBytes(t, g.Append(nil)[:16], b[:16])
		if again, err := ParseDescriptor(g.Append(nil)); !reflect.DeepEqual(again, g) || g.Size+g.Mappable.LayoutSize+g.Exposed < 0 {
			t.Fatalf("%+v came back as %+v, with error %v", g, again, err)
		}
	})
}

func FuzzLayout(f *testing.F) {
	layout := func(ranges ...MappedRange) []byte { return (&Layout{make([]mapref.Token, 2), ranges}).Append(nil) }
	seed(f, layout(MappedRange{10, 5, 1}, MappedRange{4096, 0, 0}), layout(MappedRange{4096, 0, 2}), layout(MappedRange{4095, 0, 0}),
		layout(MappedRange{4096, math.MaxInt64, 0}), layout(MappedRange{4096, -1, 0}), layout(MappedRange{5000, 0, 0}, MappedRange{4096, 0, 0}))
	f.Fuzz(func(t *testing.T, b []byte) {
		l, err := ParseLayout(b, 4096)
		if refused(t, err) {
			return
		}
		var reached int64
		for _, r := range l.Ranges {
			if r.End <= reached || r.Off < 0 || r.Off+r.End < 0 || int(r.Mapping) >= len(l.Mappings) {
				t.Fatalf("got %+v", l)
			}
			reached = r.End
		}
		WantBytes(t, l.Append(nil), b)
		if reached != 4096 {
			t.Fatalf("got %+v", l)
		}
	})
}

func FuzzDelegation(f *testing.F) {
	mapped := func(n int64, into ...Extent) []byte {
		return Delegation{Into: Extent{Len: n}, Mappable: Mappable{LayoutSize: 53}, Scatter: into}.Append(nil)
	}
	seed(f, Delegation{Into: Extent{7, 1, 4096}, Source: 9, SourceStaged: true}.Append(nil), mapped(4, Extent{7, 1, 3}, Extent{8, 0, 1}),
		mapped(4, Extent{7, 1, 3}), mapped(4, Extent{7, -1, 4}), mapped(MaxMappedWrite+1, Extent{Len: MaxMappedWrite + 1}),
		Delegation{Into: Extent{Len: 4}, Exposed: 60, Scatter: []Extent{{7, 1, 4}}}.Append(nil),
		Delegation{Into: Extent{Off: 1, Len: math.MaxInt64}}.Append(nil), Delegation{Into: Extent{Len: -1}}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		p, err := ParseDelegation(b)
		if refused(t, err) {
			return
		}
		if p.Into.Off < 0 || p.Into.Len < 0 || p.Into.Off+p.Into.Len < 0 {
			t.Fatalf("got %+v", p)
		}
		want, left := slices.Concat(b[:32], []byte{b[32] & 3}), p.Into.Len
		for _, e := range p.Scatter {
			left -= e.Len
			if e.Off < 0 || e.Len <= 0 || e.Off+e.Len < 0 {
				t.Fatalf("got %+v", p)
			}
		}
		if p.Scatter != nil {
			want[32] = b[32] & 7
			want = append(want, b[delegationSize:]...)
			if left != 0 || p.Into.Len > MaxPulledWrite || (p.Exposed == 0 && p.Into.Len > MaxMappedWrite) {
				t.Fatalf("got %+v", p)
			}
		}
		WantBytes(t, p.Append(nil), want)
	})
}

func FuzzFailure(f *testing.F) {
	for status := range uint32(len(statusKinds) + 1) {
		f.Add(status, "no\x1b[2J\n%s\u202e\xff")
	}
	f.Add(uint32(math.MaxUint32), strings.Repeat("\x00", 2*MaxDetail))
	f.Fuzz(func(t *testing.T, status uint32, detail string) {
		err := ParseFailure(Status(status), detail)
		WantPlainText(t, err)
		want := Status(status)
		if want == StatusOK || int(want) >= len(statusKinds) {
			want = StatusFailed
		}
		// Quoting turns a byte into at most four.
		if got, text := EncodeFailure(err); got != want || len(text) > MaxDetail || len(err.Error()) > 4*MaxDetail+64 {
			t.Fatalf("an error of %d bytes came back with status %d and %d bytes", len(err.Error()), got, len(text))
		}
		for _, ours := range []error{errs.ErrClosed, errs.ErrPeerLost, errs.ErrProtocol} {
			if errors.Is(err, ours) {
				t.Fatalf("a peer can make an error of kind %q", ours)
			}
		}
	})
}

func FuzzReport(f *testing.F) {
	longest := Report{1, 2, 3, 4, Noise(1, MaxReportedNotification), strings.Repeat("x", MaxDetail)}
	for _, r := range []Report{{}, {Serial: 1, Notification: []byte("notification")}, longest, {Notification: Noise(1, MaxReportedNotification+1)}} {
		seed(f, r.Append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		reused := bytes.Clone(b)
		r, err := ParseReport(reused)
		clear(reused)
		if refused(t, err) {
			return
		}
		WantBytes(t, r.Append(nil), b)
		if len(r.Notification) > MaxReportedNotification || len(r.Detail) > MaxDetail {
			t.Fatalf("got a notification of %d bytes and a detail of %d", len(r.Notification), len(r.Detail))
		}
	})
}

func FuzzReceipts(f *testing.F) {
	seed(f, Receipts{Started: 1}.Append(nil), Receipts{math.MaxUint64, []uint64{math.MaxUint64 - Slots + 1, math.MaxUint64}}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		if receipts, err := ParseReceipts(b); !refused(t, err) {
			WantBytes(t, receipts.Append(nil), b)
		}
	})
}

func TestReceiptsRememberARefusalForAsLongAsItCanBeUnanswered(t *testing.T) {
	var r Receipts
	for r.Started = 1; r.Started < 3*Slots; r.Started++ {
		if r.Started%2 == 1 {
			r.Refuse()
		}
	}
	parsed := Must(ParseReceipts(r.Append(nil)))
	for n := r.Started - Slots + 1; n <= r.Started; n++ {
		if parsed.HasDelivered(n) != (n%2 == 0) {
			t.Fatalf("notification %d of %d is reported wrongly", n, r.Started)
		}
	}
	if len(r.Refused) > Slots/2 {
		t.Fatalf("%d refusals are kept", len(r.Refused))
	}
}

func FuzzPing(f *testing.F) {
	seed(f, Ping{1, -1}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		ping, err := ParsePing(b)
		if valid := len(b) >= 16; refused(t, err) == valid {
			t.Fatalf("got the error %v", err)
		} else if valid {
			WantBytes(t, ping.Append(nil), b[:16])
		}
	})
}

func FuzzTicket(f *testing.F) {
	credential := base64.RawURLEncoding.EncodeToString(Noise(1, 48))
	for _, start := range []string{"ferry1/127.0.0.1:1/", "ferry1/[::1]:1,host:2/", "ferry2/host:1/", "ferry1/host/", "ferry1//", "ferry1/", "ferry1/host:1//"} {
		seed(f, []byte(start+credential))
	}
	f.Add([]byte("ferry1/host:1/" + credential[:60]))
	f.Add([]byte("ferry1/" + credential + "/" + credential))
	// No error quotes the ticket if every one is among those that these give.
	var refusals []string
	for _, text := range []string{"", "ferry1//", "ferry1//" + strings.Repeat("A", 64)} {
		refusals = append(refusals, ErrOf(ParseTicket(text)).Error())
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		ticket, err := ParseTicket(string(b))
		if err != nil {
			WantError(t, err, errs.ErrDenied)
			if !slices.Contains(refusals, err.Error()) {
				t.Fatalf("the error depends on the ticket: %v", err)
			}
			return
		}
		// Base64 passes over line breaks.
		unbroken := strings.NewReplacer("\r", "", "\n", "").Replace
		text := ticket.Encode()
		if again := Must(ParseTicket(text)); !reflect.DeepEqual(again, ticket) || unbroken(text) != unbroken(string(b)) || !LooksLikeTicket(text) {
			t.Fatalf("came back as %q", text)
		}
	})
}

func FuzzMessageHead(f *testing.F) {
	for _, m := range []Message{
		{Counts: Counts{[Classes]uint32{2, 3}, 1}, Kind: MessageEager, Class: Collective, Comm: 4, Tag: 5},
		{Kind: MessageRTS, Tag: math.MaxInt32, ID: 6, Size: math.MaxInt64},
		{Kind: MessageRevoke, Text: "why"},
	} {
		seed(f, m.Append(m.Header().Append(nil)))
	}
	f.Fuzz(func(t *testing.T, head []byte) {
		var m Message
		h, rest, err := ParseHeader(head)
		if err != nil || h.Op != OpMessage || refused(t, m.Parse(h, rest, 0)) {
			return
		}
		if m.Size < 0 || m.Class >= Classes || len(m.Text) > MaxDetail || !bytes.HasPrefix(rest, m.Append(nil)) {
			t.Fatalf("got %+v", m)
		}
	})
}

func FuzzExposedRegions(f *testing.F) {
	keyed := NewExposedRegion(Descriptor{ID: 7, Size: 10, Keys: &Keys{Rails: 1, Ends: []int64{10}, Packed: [][]byte{{1, 2}}}})
	seed(f, AppendExposedRegions(nil, []ExposedRegion{keyed, NewExposedRegion(Descriptor{})}), AppendExposedRegions(nil, []ExposedRegion{keyed[:8]}),
		AppendExposedRegions(nil, []ExposedRegion{NewExposedRegion(Descriptor{Size: 1})}), AppendExposedRegions(nil, []ExposedRegion{keyed, keyed, keyed}))
	f.Fuzz(func(t *testing.T, b []byte) {
		regions, runs, err := ParseExposedRegions(b, 2)
		if refused(t, err) {
			return
		}
		WantBytes(t, append(AppendExposedRegions(nil, regions), runs...), b)
		for _, r := range regions {
			if d, err := r.Parse(); !refused(t, err) && (len(regions) > 2 || d.ID != r.ID() || (d.Size > 0 && d.Keys == nil)) {
				t.Fatalf("got %+v", d)
			}
		}
	})
}
