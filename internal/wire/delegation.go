package wire

import "math"

// A Delegation asks the owner of a share to fill a stretch of it, by reading the whole of one of the sender's.
// It is how a peer writes objects, whose owner must know where the write starts and ends, and how it
// writes from memory that the owner maps.
type Delegation struct {
	Into         Extent
	Source       uint64 // the key of the sender's share, which holds Into.Len bytes
	SourceStaged bool
	// If the source is Mappable, it goes to the extents of Scatter, and Into has only their length.
	Mappable Mappable
	Scatter  []Extent
}

const (
	pullSize      = 33
	scatteredSize = 24
)

// Append encodes the pull.
func (p Delegation) Append(b []byte) []byte {
	for _, field := range [...]uint64{p.Into.Share, uint64(p.Into.Off), uint64(p.Into.Len), p.Source} {
		b = le.AppendUint64(b, field)
	}
	b = appendFlags(b, p.SourceStaged, p.Scatter != nil)
	if p.Scatter != nil {
		b = p.Mappable.append(b)
	}
	for _, e := range p.Scatter {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, e.Share), uint64(e.Off)), uint64(e.Len))
	}
	return b
}

// ParseDelegation decodes a pull. Its offset does not overflow when its length is added.
func ParseDelegation(b []byte) (Delegation, error) {
	if len(b) < pullSize {
		return Delegation{}, Violation("a pull of %d bytes", len(b))
	}
	off, n := le.Uint64(b[8:]), le.Uint64(b[16:])
	if n > math.MaxInt64 || off > math.MaxInt64-n {
		return Delegation{}, Violation("a pull of %d bytes at offset %d", n, off)
	}
	p := Delegation{Into: Extent{le.Uint64(b), int64(off), int64(n)}, Source: le.Uint64(b[24:]), SourceStaged: b[32]&1 != 0}
	if b[32]&2 == 0 {
		return p, nil
	}
	err := p.parseScatter(b[pullSize:])
	return p, err
}

// MaxMappedWrite bounds what an owner holds for one pull from a mapping.
const MaxMappedWrite = 8 << 20

func (p *Delegation) parseScatter(b []byte) (err error) {
	p.Mappable, b, err = parseMappable(b, p.Into.Len)
	if err != nil {
		return err
	}
	if len(b) == 0 || len(b)%scatteredSize != 0 || len(b) > MaxExtents*scatteredSize || p.Into.Len > MaxMappedWrite ||
		p.Mappable.LayoutSize > int64(2+MaxExtents*(mappingSize+mappedRangeSize)) {
		return Violation("a pull of %d bytes, with %d of extents and %d of layout", p.Into.Len, len(b), p.Mappable.LayoutSize)
	}
	left := p.Into.Len
	for ; len(b) > 0; b = b[scatteredSize:] {
		e := Extent{le.Uint64(b), int64(le.Uint64(b[8:])), int64(le.Uint64(b[16:]))}
		if e.Len <= 0 || e.Len > left || e.Off < 0 || e.Off > math.MaxInt64-e.Len {
			return Violation("a pull into %d bytes at offset %d", e.Len, e.Off)
		}
		p.Scatter, left = append(p.Scatter, e), left-e.Len
	}
	if left > 0 {
		return Violation("a pull leaves %d bytes without a place", left)
	}
	return nil
}
