package verbs

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"
)

// fullMember is the bit of a partition key that says so. Two limited members cannot talk to each other.
const fullMember = 0x8000

// A partition is an entry of an InfiniBand port's table of partition keys.
type partition struct{ key, index uint16 }

// partitions are a port's best entries, the best first. The rest are zero.
type partitions [8]partition

// partitionKeys are the keys alone, which is what a peer is told.
type partitionKeys [len(partitions{})]uint16

func (p *port) partitionTable(context uintptr) []uint16 {
	table := make([]uint16, p.link.pkeyTblLen)
	for i := range table {
		var key [2]byte
		if queryPKey.do(context, uintptr(p.number), uintptr(i), uintptr(unsafe.Pointer(&key))) == nil {
			table[i] = binary.BigEndian.Uint16(key[:])
		}
	}
	return table
}

// bestPartitions puts full memberships first. Index 0 often has only a limited membership of the default partition.
func bestPartitions(table []uint16) (best partitions) {
	var valid []partition
	for i, key := range table {
		if key&^fullMember != 0 {
			valid = append(valid, partition{key, uint16(i)})
		}
	}
	slices.SortStableFunc(valid, func(a, b partition) int { return prefer(b.key&fullMember != 0, a.key&fullMember != 0) })
	copy(best[:], valid)
	return best
}

func (p partitions) keys() (keys partitionKeys) {
	for i := range p {
		keys[i] = p[i].key
	}
	return keys
}

// sharedWith returns the index of the partition to use with a peer, which makes the same choice: the one that both
// rank best, and of those the lowest.
func (p partitions) sharedWith(peer partitionKeys) (index uint16, err error) {
	best := -1
	for i, mine := range p {
		for j, theirs := range peer {
			if (mine.key^theirs)&^fullMember != 0 || (mine.key|theirs)&fullMember == 0 || mine.key == 0 {
				continue
			}
			if rank := (i+j)<<16 | int(mine.key&^fullMember); best < 0 || rank < best {
				best, index = rank, mine.index
			}
		}
	}
	if best < 0 {
		return 0, fmt.Errorf("the ports share no partition of which one is a full member: this one has the keys %s, and the peer's has %s", p.keys(), peer)
	}
	return index, nil
}

func (k partitionKeys) String() string {
	return fmt.Sprintf("%#x", slices.DeleteFunc(k[:], func(key uint16) bool { return key == 0 }))
}
