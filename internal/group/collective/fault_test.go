package collective

import (
	"bytes"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// moveTo puts the call's slices in other memory, at the same offsets.
func (c *call) moveTo(memory []byte) {
	for _, b := range []*[]byte{&c.dst, &c.src} {
		if len(*b) > 0 {
			*b = memory[address(*b)-address(c.memory):][:len(*b)]
		}
	}
}

// The fake hides its own faults, so that the team gets as far as each of its
// copies and reductions.
func TestMemoryThatFaultsFailsTheOperation(t *testing.T) {
	for _, protection := range []int{unix.PROT_NONE, unix.PROT_READ} {
		bad := Must(unix.Mmap(-1, 0, 1<<16, protection, unix.MAP_PRIVATE|unix.MAP_ANON))
		defer func() { Check(t, unix.Munmap(bad)) }()
		for ranks := 1; ranks <= 3; ranks++ {
			for _, o := range withData {
				for where := range placements {
					for _, count := range []int{6, 300} {
						wantFault(t, scenario{operation: o, count: count, placement: where}, ranks, bad)
						wantFault(t, scenario{operation: o, count: count, placement: where, root: ranks - 1}, ranks, bad)
					}
				}
			}
		}
	}
}

// wantFault gives the last rank bad memory. That rank may succeed only if it
// has nothing to write, or the fake met the fault.
func wantFault(t *testing.T, s scenario, ranks int, bad []byte) {
	w := newWorld(t, oneHost(ranks), false)
	calls := s.calls(w.hosts)
	victim := calls[ranks-1]
	victim.moveTo(bad)
	err := w.make(calls)[ranks-1]
	if !errors.Is(err, unix.EFAULT) && (err != nil || !w.faulted && !bytes.Equal(victim.memory, victim.want)) {
		t.Errorf("%s %+v on %d ranks: got %v", operationNames[s.operation], s, ranks, err)
	}
}
