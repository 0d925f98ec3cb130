package nixl

import (
	"bytes"
	"encoding/binary"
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
	// connectorMagic starts that of Ferry's connectors for vLLM.
	connectorMagic = "FerryConnector "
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
	out := append(addr.Encoder(nixlPreamble+metadataMagic), metadataVersion)
	out.Text([]byte(m.name))
	out.Text([]byte(m.ticket))
	out.Snapshot(&m.Snapshot)
	return out
}

// parseMetadata fails with ErrProtocol. Its errors never quote the blob, which holds a ticket.
func parseMetadata(blob []byte) (*metadata, error) {
	blob = bytes.TrimPrefix(blob, []byte(nixlPreamble))
	rest, ours := bytes.CutPrefix(blob, []byte(metadataMagic))
	switch {
	case bytes.HasPrefix(blob, []byte(nixlMagic)) && !strings.HasPrefix(nixlPreamble, string(blob)):
		return nil, errs.New(errs.ErrProtocol, "the other agent runs NIXL and this one runs Ferry: both sides must run the same")
	case bytes.HasPrefix(blob, []byte(connectorMagic)):
		return nil, errs.New(errs.ErrProtocol, "the other server runs Ferry's connector for vLLM: both must have the same kv_connector")
	case !ours || len(rest) == 0:
		return nil, errs.New(errs.ErrProtocol, "this is not Ferry's metadata, and both sides must run Ferry")
	case rest[0] != metadataVersion:
		return nil, errs.New(errs.ErrProtocol, "the metadata has version %d, and this Ferry reads version %d", rest[0], metadataVersion)
	}
	in := addr.Decoder{Rest: rest[1:]}
	m := &metadata{name: string(in.Text()), ticket: string(in.Text()), Snapshot: in.Snapshot()}
	ticket, err := wire.ParseTicket(m.ticket)
	m.instance = ticket.Instance
	if in.Damaged || err != nil || m.name == "" || len(m.name) > wire.MaxName {
		return nil, errs.New(errs.ErrProtocol, "the metadata is damaged or cut short")
	}
	return m, nil
}
