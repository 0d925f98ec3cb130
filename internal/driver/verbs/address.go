package verbs

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const (
	addressVersion = 2
	max24Bits      = 1<<24 - 1
	firstPair      = 2 // the two before it manage the subnet
	maxUnicastLID  = 0xbfff
	hopLimit       = 255
)

// An address is one end of a connection, as it goes to the other: these fields, big-endian.
type address struct {
	Version           uint8
	Kind              gidKind
	MTU               uint8 // an enum ibv_mtu
	ReadsOut, ReadsIn uint8 // how many reads it can have outstanding, and how many it can serve
	RequiresGRH       uint8 // 0 or 1
	LID               uint16
	Pair              uint32 // the queue pair's number
	PSN               uint32 // that of its first packet
	GID               [16]byte
	Partitions        partitionKeys // on InfiniBand
}

func (a address) encode() []byte {
	encoded, _ := binary.Append(nil, binary.BigEndian, a) // fails only for a type of no fixed size
	return encoded
}

func parseAddress(encoded []byte) (a address, err error) {
	if len(encoded) > 0 && encoded[0] != addressVersion {
		return a, malformed("has version %d, not %d", encoded[0], addressVersion)
	}
	switch n, err := binary.Decode(encoded, binary.BigEndian, &a); {
	case err != nil || n != len(encoded):
		return a, malformed("has %d bytes, not %d", len(encoded), binary.Size(a))
	case a.Kind > roceV2:
		return a, malformed("has the unknown link type %d", a.Kind)
	case a.MTU < mtu256 || a.MTU > mtu4096:
		return a, malformed("has the unknown MTU code %d", a.MTU)
	case a.ReadsOut == 0 || a.ReadsIn == 0:
		return a, malformed("allows no reads")
	case a.RequiresGRH > 1:
		return a, malformed("has the unknown flags %#x", a.RequiresGRH)
	case a.Pair < firstPair || a.Pair >= max24Bits:
		return a, malformed("has the queue pair number %d", a.Pair)
	case a.PSN > max24Bits:
		return a, malformed("has the sequence number %d", a.PSN)
	case a.ip().IsUnspecified() || a.ip().IsMulticast():
		return a, malformed("has the GID %s", a.ip())
	case a.Kind == infiniBand && (a.LID > maxUnicastLID || a.LID == 0 && a.RequiresGRH == 0):
		return a, malformed("has the LID %d", a.LID)
	}
	return a, nil
}

func malformed(format string, args ...any) error {
	return errs.New(errs.ErrProtocol, "the peer's RDMA address "+format, args...)
}

func (a address) ip() netip.Addr { return netip.AddrFrom16(a.GID).Unmap() }

func (a address) subnet() uint64 { return binary.BigEndian.Uint64(a.GID[:]) }

// pathTo completes the local half of a path with the way to a peer, or says why there is none.
func (a address) pathTo(peer address, path ibvAHAttr) (ibvAHAttr, error) {
	switch {
	case a.Kind != peer.Kind:
		return path, fmt.Errorf("this port uses %s and the peer's uses %s", a.Kind, peer.Kind)
	case a.Kind == roceV2 && a.ip().Is4() != peer.ip().Is4():
		return path, fmt.Errorf("this port's GID %s and the peer's %s are of different IP versions", a.ip(), peer.ip())
	case a.Kind == infiniBand && a.subnet() != peer.subnet():
		return path, fmt.Errorf("this port is in the InfiniBand subnet %#x and the peer's is in %#x", a.subnet(), peer.subnet())
	}
	if a.Kind == infiniBand {
		path.dlid = peer.LID
	}
	if a.Kind != infiniBand || a.RequiresGRH|peer.RequiresGRH != 0 {
		path.isGlobal, path.dgid, path.hopLimit = true, peer.GID, hopLimit
	}
	return path, nil
}
