package wire

import (
	"errors"
	"math"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
)

// The limits of a layout.
const (
	MaxMappings     = 1 << 12
	MaxMappedRanges = 1 << 20

	mappingSize     = len(mapref.Token{})
	mappedRangeSize = 18
	maxLayoutSize   = int64(2 + MaxMappings*mappingSize + MaxMappedRanges*mappedRangeSize)
)

// ErrUnmapped is the kind of a mapping that cannot be made, so that the bytes go over the lanes.
var ErrUnmapped = errors.New("the memory cannot be mapped")

// Mappable says that a share has a [Layout]. That may be too long for a share descriptor, so it is read as bytes that
// follow the share's own. The zero value says that there is none.
type Mappable struct {
	LayoutSize int64
	Owner      mapref.ProcessID
	Kind       MappingKind
}

const mappableSize = 21

func (m Mappable) append(b []byte) []byte {
	b = le.AppendUint64(le.AppendUint64(le.AppendUint32(b, uint32(m.LayoutSize)), m.Owner.Host), m.Owner.Process)
	return append(b, byte(m.Kind))
}

func parseMappable(b []byte, shareSize int64) (m Mappable, rest []byte, err error) {
	if len(b) < mappableSize {
		return m, nil, Violation("the offer of a mapping is cut short")
	}
	m = Mappable{int64(le.Uint32(b)), mapref.ProcessID{Host: le.Uint64(b[4:]), Process: le.Uint64(b[12:])}, MappingKind(b[20])}
	if m.LayoutSize == 0 || m.LayoutSize > min(maxLayoutSize, math.MaxInt64-shareSize) {
		return m, nil, Violation("a layout of %d bytes", m.LayoutSize)
	}
	return m, b[mappableSize:], nil
}

// A MappingKind says who can make sense of a mapping's token.
type MappingKind uint8

// The kinds of mapping.
const (
	MappingCUDA MappingKind = 1 + iota // GPU memory, by CUDA IPC
	MappingHost                        // host memory, by a memfd
)

// A Mapping is how another process on the host maps one region.
type Mapping struct {
	Kind  MappingKind
	Token mapref.Token
}

// A Layout says where each byte of a share lies in mappings.
type Layout struct {
	Mappings []mapref.Token
	Ranges   []MappedRange
}

// A MappedRange follows the one before it in the share.
type MappedRange struct {
	End     int64 // in the share
	Off     int64 // of its first byte, in the mapping
	Mapping uint16
}

// Append encodes the layout.
func (l *Layout) Append(b []byte) []byte {
	b = le.AppendUint16(b, uint16(len(l.Mappings)))
	for _, token := range l.Mappings {
		b = append(b, token[:]...)
	}
	for _, r := range l.Ranges {
		b = le.AppendUint16(le.AppendUint64(le.AppendUint64(b, uint64(r.End)), uint64(r.Off)), r.Mapping)
	}
	return b
}

// ParseLayout checks that the ranges make up a share of the given size. Whether they fit their mappings is seen only
// once those have been made.
func ParseLayout(b []byte, size int64) (*Layout, error) {
	if len(b) < 2 {
		return nil, Violation("a layout is cut short")
	}
	count := int(le.Uint16(b))
	b = b[2:]
	if count > MaxMappings || len(b) < count*mappingSize || (len(b)-count*mappingSize)%mappedRangeSize != 0 {
		return nil, Violation("a layout of %d mappings in %d bytes", count, len(b))
	}
	l := &Layout{Mappings: make([]mapref.Token, count)}
	for i := range l.Mappings {
		l.Mappings[i], b = mapref.Token(b), b[mappingSize:]
	}
	var reached int64
	for l.Ranges = make([]MappedRange, 0, len(b)/mappedRangeSize); len(b) > 0; b = b[mappedRangeSize:] {
		r := MappedRange{int64(le.Uint64(b)), int64(le.Uint64(b[8:])), le.Uint16(b[16:])}
		if r.End <= reached || r.Off < 0 || r.Off > math.MaxInt64-r.End || int(r.Mapping) >= count {
			return nil, Violation("a range from %d to %d, at offset %d of mapping %d", reached, r.End, r.Off, r.Mapping)
		}
		l.Ranges, reached = append(l.Ranges, r), r.End
	}
	if reached != size {
		return nil, Violation("a layout of %d bytes for a share of %d", reached, size)
	}
	return l, nil
}
