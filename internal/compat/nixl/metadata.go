package nixl

import (
	"bytes"
	"encoding/binary"
	"math"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	metadataMagic   = "FERRYMD"
	metadataVersion = 2

	// nixlMagic starts NIXL's own metadata.
	nixlMagic = "nixlSerDes|"
)

// nixlPreamble starts all metadata. NIXL parses it as an agent's name, no connections and the start of a memory
// section. It then fails with an error that quotes the name, which tells its user that the peer runs Ferry.
var nixlPreamble = nixlMagic +
	nixlField("Agent", "runs Ferry and this one runs NIXL: both sides must run the same") +
	nixlField("Conns", string(make([]byte, 8))) +
	nixlField("", "MemSection")

func nixlField(tag, value string) string {
	return string(binary.LittleEndian.AppendUint64([]byte(tag), uint64(len(value)))) + value + "|"
}

// metadata is an agent's ticket and registrations. docs/reference/protocol.md has the format.
type metadata struct {
	name, ticket string
	instance     wire.InstanceID // the ticket's
	addr.Snapshot
}

// Metadata returns what lets another agent connect, and reach all the memory that is shared now.
func (a *Agent) Metadata() []byte { return a.describe(a.local.Snapshot()) }

// PartialMetadata is Metadata for some registrations.
func (a *Agent) PartialMetadata(kind addr.Kind, rows []addr.Row) ([]byte, error) {
	snapshot, err := a.local.PartialSnapshot(kind, rows)
	if err != nil {
		return nil, err
	}
	return a.describe(snapshot), nil
}

func (a *Agent) describe(snapshot *addr.Snapshot) []byte {
	m := metadata{name: a.engine.Name(), ticket: a.engine.Ticket(), Snapshot: *snapshot}
	return m.encode()
}

func (m *metadata) encode() []byte {
	b := append([]byte(nixlPreamble+metadataMagic), metadataVersion)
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
	if m.Complete {
		whole = 1
	}
	numbers(m.Generation, whole, uint64(len(m.Shared)))
	for _, r := range m.Shared {
		numbers(uint64(r.Kind), r.Addr, r.Device)
		text(r.Descriptor.Append(nil))
	}
	numbers(uint64(len(m.Omitted)))
	for _, r := range m.Omitted {
		numbers(uint64(r.Kind), r.Addr, r.Len, r.Device, r.Since)
	}
	return b
}

// parseMetadata fails with ErrProtocol. Its errors never quote the blob, which holds a ticket.
func parseMetadata(blob []byte) (*metadata, error) {
	blob = bytes.TrimPrefix(blob, []byte(nixlPreamble))
	rest, ours := bytes.CutPrefix(blob, []byte(metadataMagic))
	switch {
	case bytes.HasPrefix(blob, []byte(nixlMagic)) && !strings.HasPrefix(nixlPreamble, string(blob)):
		return nil, errs.New(errs.ErrProtocol, "the other agent runs NIXL and this one runs Ferry: both sides must run the same")
	case !ours || len(rest) == 0:
		return nil, errs.New(errs.ErrProtocol, "this is not Ferry's metadata, and both sides must run Ferry")
	case rest[0] != metadataVersion:
		return nil, errs.New(errs.ErrProtocol, "the metadata has version %d, and this Ferry reads version %d", rest[0], metadataVersion)
	}
	in := reader{rest: rest[1:]}
	m := &metadata{name: string(in.text()), ticket: string(in.text())}
	m.Generation, m.Complete = in.number(), in.number() != 0
	for left := in.number(); left > 0 && !in.damaged; left-- {
		kind, row := in.number(), addr.Row{Addr: in.number(), Device: in.number()}
		descriptor, err := wire.ParseDescriptor(in.text())
		row.Len = uint64(descriptor.Size)
		in.damaged = in.damaged || err != nil || kind > uint64(addr.VRAM) || row.Addr > math.MaxInt64-row.Len
		m.Shared = append(m.Shared, addr.SharedRange{Kind: addr.Kind(kind), Row: row, Descriptor: descriptor})
	}
	for left := in.number(); left > 0 && !in.damaged; left-- {
		kind, row := in.number(), addr.Row{Addr: in.number(), Len: in.number(), Device: in.number()}
		m.Omitted = append(m.Omitted, addr.OmittedRange{Kind: addr.Kind(kind), Row: row, Since: in.number()})
	}
	ticket, err := wire.ParseTicket(m.ticket)
	m.instance = ticket.Instance
	if in.damaged || err != nil || m.name == "" || len(m.name) > wire.MaxName {
		return nil, errs.New(errs.ErrProtocol, "the metadata is damaged or cut short")
	}
	return m, nil
}

// A reader parses metadata. It records damage in a flag, so that callers check only once.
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
