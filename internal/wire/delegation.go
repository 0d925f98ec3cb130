package wire

import "math"

// A Delegation asks the owner of a share to fill a range of it, by reading the whole of one of the sender's.
// It is how a peer writes objects, whose owner must know where the write starts and ends, and how it
// writes from memory that the owner maps, or reads by RDMA.
type Delegation struct {
	Into         Extent
	Source       uint64 // the ID of the sender's share, which holds Into.Len bytes
	SourceStaged bool
	// If the source is Mappable or Exposed, it goes to the extents of Scatter, and Into has only their length.
	Mappable Mappable
	Exposed  int64 // as in a Descriptor
	Scatter  []Extent
}

const (
	delegationSize = 33
	scatteredSize  = 24
)

// Append encodes the delegation.
func (d Delegation) Append(b []byte) []byte {
	for _, field := range [...]uint64{d.Into.Share, uint64(d.Into.Off), uint64(d.Into.Len), d.Source} {
		b = le.AppendUint64(b, field)
	}
	b = appendFlags(b, d.SourceStaged, d.Scatter != nil, d.Exposed > 0)
	if d.Exposed > 0 {
		b = le.AppendUint32(b, uint32(d.Exposed))
	} else if d.Scatter != nil {
		b = d.Mappable.append(b)
	}
	for _, e := range d.Scatter {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, e.Share), uint64(e.Off)), uint64(e.Len))
	}
	return b
}

// ParseDelegation decodes a delegation. Its offset does not overflow when its length is added.
func ParseDelegation(b []byte) (Delegation, error) {
	if len(b) < delegationSize {
		return Delegation{}, Violation("a delegated write of %d bytes", len(b))
	}
	off, n := le.Uint64(b[8:]), le.Uint64(b[16:])
	if n > math.MaxInt64 || off > math.MaxInt64-n {
		return Delegation{}, Violation("a delegated write of %d bytes at offset %d", n, off)
	}
	d := Delegation{Into: Extent{le.Uint64(b), int64(off), int64(n)}, Source: le.Uint64(b[24:]), SourceStaged: b[32]&1 != 0}
	if b[32]&2 == 0 {
		return d, nil
	}
	var err error
	if b[32]&4 != 0 {
		d.Exposed, b, err = parseExposedSize(b[delegationSize:], d.Into.Len, MaxPulledLayout)
	} else {
		d.Mappable, b, err = parseMappable(b[delegationSize:], d.Into.Len)
	}
	if err == nil {
		err = d.parseScatter(b)
	}
	return d, err
}

// MaxMappedWrite bounds what an owner holds for one delegated write from a mapping.
const MaxMappedWrite = 8 << 20

func (d *Delegation) parseScatter(b []byte) error {
	most := int64(MaxMappedWrite)
	if d.Exposed > 0 {
		most = MaxPulledWrite
	}
	if len(b) == 0 || len(b)%scatteredSize != 0 || len(b) > MaxExtents*scatteredSize || d.Into.Len > most ||
		d.Mappable.LayoutSize > int64(2+MaxExtents*(mappingSize+mappedRangeSize)) {
		return Violation("a delegated write of %d bytes, with %d of extents and %d of layout", d.Into.Len, len(b), d.Mappable.LayoutSize)
	}
	left := d.Into.Len
	for ; len(b) > 0; b = b[scatteredSize:] {
		e := Extent{le.Uint64(b), int64(le.Uint64(b[8:])), int64(le.Uint64(b[16:]))}
		if e.Len <= 0 || e.Len > left || e.Off < 0 || e.Off > math.MaxInt64-e.Len {
			return Violation("a delegated write into %d bytes at offset %d", e.Len, e.Off)
		}
		d.Scatter, left = append(d.Scatter, e), left-e.Len
	}
	if left > 0 {
		return Violation("a delegated write leaves %d bytes without a destination", left)
	}
	return nil
}
