package wire

import "math"

// The limits of an exposed share's layout, which says where its bytes lie in regions that have lasting keys.
const (
	MaxExposedLayout = 32 << 20
	// These bound what an owner holds for one pulled write: its layout, and its bytes.
	MaxPulledLayout = 4 << 20
	MaxPulledWrite  = 32 << 20
)

// parseExposedSize reads the size of a layout that follows so many bytes.
func parseExposedSize(b []byte, after, most int64) (size int64, rest []byte, err error) {
	if len(b) < 4 {
		return 0, nil, Violation("the size of a layout is cut short")
	}
	size = int64(le.Uint32(b))
	if size == 0 || size > min(most, math.MaxInt64-after) {
		return 0, nil, Violation("a layout of %d bytes", size)
	}
	return size, b[4:], nil
}

// An ExposedRegion is a layout's entry for one region, as it is encoded.
type ExposedRegion []byte

// NewExposedRegion encodes the ID, size and keys of a region.
func NewExposedRegion(d Descriptor) ExposedRegion { return d.Append(nil) }

// ID returns the region's, without the cost of Parse.
func (r ExposedRegion) ID() uint64 { return le.Uint64(r) }

// Parse undoes NewExposedRegion.
func (r ExposedRegion) Parse() (Descriptor, error) {
	d, err := ParseDescriptor(r)
	if err == nil && (d.Keys == nil || len(d.Keys.Ends) != 1) {
		err = Violation("an exposed region does not have one key for each NIC")
	}
	return d, err
}

// AppendExposedRegions encodes the first part of a layout. Its runs follow.
func AppendExposedRegions(b []byte, regions []ExposedRegion) []byte {
	b = le.AppendUint32(b, uint32(len(regions)))
	for _, r := range regions {
		b = append(le.AppendUint16(b, uint16(len(r))), r...)
	}
	return b
}

// ParseExposedRegions undoes AppendExposedRegions. The result refers to b.
func ParseExposedRegions(b []byte, most int) (regions []ExposedRegion, runs []byte, err error) {
	if len(b) < 4 || int64(le.Uint32(b)) > int64(most) {
		return nil, nil, Violation("a layout's count of regions is malformed")
	}
	count := le.Uint32(b)
	for b = b[4:]; count > 0; count-- {
		if len(b) < 2 || int(le.Uint16(b)) < descriptorSize || int(le.Uint16(b)) > len(b)-2 {
			return nil, nil, Violation("a layout's region is cut short")
		}
		end := 2 + int(le.Uint16(b))
		regions, b = append(regions, b[2:end]), b[end:]
	}
	return regions, b, nil
}
