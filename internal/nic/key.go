package nic

import (
	"encoding/binary"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// PackTarget is PackKey for a library whose remote key is a number of keySize bytes, at most 8. Such a key needs no
// state in the queue that imports it.
func PackTarget(t Target, keySize int) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, t.Address), t.Key)[:8+keySize]
}

// UnpackTarget undoes PackTarget.
func UnpackTarget(packed []byte, keySize int) (Target, error) {
	if len(packed) != 8+keySize {
		return Target{}, errs.New(errs.ErrProtocol, "the peer's remote key has %d bytes, not %d", len(packed), 8+keySize)
	}
	var key [8]byte
	copy(key[:], packed[8:])
	return Target{Address: binary.LittleEndian.Uint64(packed), Key: binary.LittleEndian.Uint64(key[:])}, nil
}
