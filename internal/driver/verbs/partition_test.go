package verbs

import (
	"slices"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestBothEndsChooseTheSamePartition(t *testing.T) {
	for name, c := range map[string]struct {
		a, b           []uint16
		indexA, indexB uint16
	}{
		"the default":               {[]uint16{0xffff, 0}, []uint16{0xffff, 0x8001}, 0, 0},
		"a tenant's":                {[]uint16{0x7fff, 0x8000, 0x8005}, []uint16{0x7fff, 0x8005}, 2, 1},
		"in different orders":       {[]uint16{0x8002, 0x8001}, []uint16{0x8001, 0x8002}, 1, 0},
		"the subnet manager's host": {[]uint16{0xffff}, []uint16{0x8005, 0x7fff}, 0, 1},
		"after many limited ones":   {append(slices.Repeat([]uint16{0x7fff}, 20), 0x8005), []uint16{0x8005}, 20, 0},
	} {
		a, b := bestPartitions(c.a), bestPartitions(c.b)
		if i, j := Must(a.sharedWith(b.keys())), Must(b.sharedWith(a.keys())); i != c.indexA || j != c.indexB {
			t.Errorf("%s: got the indexes %d and %d, want %d and %d", name, i, j, c.indexA, c.indexB)
		}
	}
	mine := bestPartitions([]uint16{0x7fff, 0x8001})
	WantError(t, ErrOf(mine.sharedWith(partitionKeys{0x8002, 0x7fff, fullMember})), nil, "no partition", "[0x8001 0x7fff]", "[0x8002 0x7fff")
}
