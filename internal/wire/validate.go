package wire

// MaxValidated is how many shares one OpValidate can name.
const MaxValidated = (MaxHead - HeaderSize) / 8

// ShareOpen is the byte that the reply to an OpValidate has for each share that is open. It has zero for any other.
const ShareOpen = 1

// AppendShareIDs encodes the rest of an OpValidate.
func AppendShareIDs(b []byte, ids []uint64) []byte {
	for _, id := range ids {
		b = le.AppendUint64(b, id)
	}
	return b
}

// ParseShareIDs undoes AppendShareIDs.
func ParseShareIDs(b []byte) ([]uint64, error) {
	if len(b)%8 != 0 {
		return nil, Violation("share IDs of %d bytes in all", len(b))
	}
	ids := make([]uint64, len(b)/8)
	for i := range ids {
		ids[i] = le.Uint64(b[8*i:])
	}
	return ids, nil
}
