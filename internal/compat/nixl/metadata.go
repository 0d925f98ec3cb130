package nixl

import (
	"bytes"
	"encoding/binary"
	"math"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	metadataMagic   = "FERRYMD"
	metadataVersion = 2

	// nixlMagic starts NIXL's own metadata.
	nixlMagic = "nixlSerDes|"
)

// notice starts all metadata. NIXL reads it as an agent's name, no connections and the start of a memory section.
// It then fails, and its error quotes the name, which is how a NIXL user learns that the peer runs Ferry.
var notice = nixlMagic +
	nixlField("Agent", "runs Ferry and this one runs NIXL: both sides must run the same") +
	nixlField("Conns", string(make([]byte, 8))) +
	nixlField("", "MemSection")

func nixlField(tag, value string) string {
	return string(binary.LittleEndian.AppendUint64([]byte(tag), uint64(len(value)))) + value + "|"
}

// metadata is what an agent tells others of itself. docs/reference/protocol.md has its bytes.
type metadata struct {
	name, ticket string
	run          wire.InstanceID // the ticket's
	edition      uint64
	whole        bool // it has every registration of that edition
	ranges       []sharedRange
	// withheld are the others that overlap those, so that the reader can tell what has been deregistered.
	withheld []withheldRange
}

type withheldRange struct {
	kind Kind
	Row
	since uint64 // the edition in which its share was made
}

type sharedRange struct {
	kind Kind
	Row
	grant wire.Descriptor
}

// Metadata returns what lets another agent connect, and reach all the memory that is shared now.
func (a *Agent) Metadata() []byte {
	a.local.mu.Lock()
	defer a.local.mu.Unlock()
	return a.describe(a.local.all(), true)
}

// PartialMetadata is Metadata for some registrations.
func (a *Agent) PartialMetadata(kind Kind, rows []Row) ([]byte, error) {
	a.local.mu.Lock()
	defer a.local.mu.Unlock()
	entries := make([]*entry, len(rows))
	for i, row := range rows {
		entries[i] = a.local.latest(kind, row)
		if entries[i] == nil || !entries[i].isShared() {
			return nil, notRegistered(i, kind, row)
		}
	}
	return a.describe(entries, false), nil
}

func (a *Agent) describe(entries []*entry, whole bool) []byte {
	m := metadata{name: a.engine.Name(), ticket: a.engine.Ticket(), edition: a.local.edition, whole: whole}
	named := make(map[*entry]bool)
	for _, e := range entries {
		if e.isShared() {
			m.ranges, e.told = append(m.ranges, sharedRange{e.kind, e.Row, e.share.Descriptor()}), true
		}
		if !whole {
			named[e] = true
		}
	}
	for i := 0; !whole && i < len(entries); i++ {
		for e := range a.local.inForce.overlapping(entries[i]) {
			if e.isShared() && !named[e] {
				m.withheld, named[e] = append(m.withheld, withheldRange{e.kind, e.Row, e.sharedSince}), true
			}
		}
	}
	return m.encode()
}

func (m *metadata) encode() []byte {
	b := append([]byte(notice+metadataMagic), metadataVersion)
	numbers := func(values ...uint64) {
		for _, v := range values {
			b = binary.AppendUvarint(b, v)
		}
	}
	text := func(s []byte) {
		numbers(uint64(len(s)))
		b = append(b, s...)
	}
	text([]byte(m.name))
	text([]byte(m.ticket))
	var whole uint64
	if m.whole {
		whole = 1
	}
	numbers(m.edition, whole, uint64(len(m.ranges)))
	for _, r := range m.ranges {
		numbers(uint64(r.kind), r.Addr, r.Device)
		text(r.grant.Append(nil))
	}
	numbers(uint64(len(m.withheld)))
	for _, r := range m.withheld {
		numbers(uint64(r.kind), r.Addr, r.Len, r.Device, r.since)
	}
	return b
}

// parseMetadata fails with ErrProtocol. Its errors never quote the blob, which holds a ticket.
func parseMetadata(blob []byte) (*metadata, error) {
	blob = bytes.TrimPrefix(blob, []byte(notice))
	rest, ours := bytes.CutPrefix(blob, []byte(metadataMagic))
	switch {
	case bytes.HasPrefix(blob, []byte(nixlMagic)) && !strings.HasPrefix(notice, string(blob)):
		return nil, errs.New(errs.ErrProtocol, "the other agent runs NIXL and this one runs Ferry: both sides must run the same")
	case !ours || len(rest) == 0:
		return nil, errs.New(errs.ErrProtocol, "this is not Ferry's metadata, and both sides must run Ferry")
	case rest[0] != metadataVersion:
		return nil, errs.New(errs.ErrProtocol, "the metadata has version %d, and this Ferry reads version %d", rest[0], metadataVersion)
	}
	in := reader{rest: rest[1:]}
	m := &metadata{name: string(in.text()), ticket: string(in.text()), edition: in.number(), whole: in.number() != 0}
	for left := in.number(); left > 0 && !in.damaged; left-- {
		kind, row := in.number(), Row{Addr: in.number(), Device: in.number()}
		grant, err := wire.ParseDescriptor(in.text())
		row.Len = uint64(grant.Size)
		in.damaged = in.damaged || err != nil || kind > uint64(VRAM) || row.Addr > math.MaxInt64-row.Len
		m.ranges = append(m.ranges, sharedRange{Kind(kind), row, grant})
	}
	for left := in.number(); left > 0 && !in.damaged; left-- {
		m.withheld = append(m.withheld, withheldRange{Kind(in.number()), Row{in.number(), in.number(), in.number()}, in.number()})
	}
	ticket, err := wire.ParseTicket(m.ticket)
	m.run = ticket.Instance
	if in.damaged || err != nil || m.name == "" || len(m.name) > wire.MaxName {
		return nil, errs.New(errs.ErrProtocol, "the metadata is damaged or cut short")
	}
	return m, nil
}

// A reader notes that its input is damaged, and carries on.
type reader struct {
	rest    []byte
	damaged bool
}

func (r *reader) number() uint64 {
	value, n := binary.Uvarint(r.rest)
	r.rest, r.damaged = r.rest[max(n, 0):], r.damaged || n <= 0
	return value
}

func (r *reader) text() (text []byte) {
	if n := r.number(); n <= uint64(len(r.rest)) {
		text, r.rest = r.rest[:n], r.rest[n:]
	} else {
		r.damaged = true
	}
	return text
}
