package cu

import (
	"bytes"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

// interpret launches the kernel's text as Launch would, and compares the result with plain copies. It returns how
// many stores there were of each size.
func interpret(t *testing.T, rows []Row, size int) (stores map[int]int) {
	memory := append(testkit.Noise(1, size), make([]byte, (len(rows)+1)*RowSize)...)
	copy(TableIn(memory[size:])[:len(rows)], rows)
	want, readable, writable := bytes.Clone(memory), make([]byte, len(memory)), make([]byte, len(memory))
	copy(readable[size:], testkit.Filled(1, len(rows)*RowSize))
	for _, r := range rows {
		copy(want[r.Dst:][:r.Size], want[r.Src:])
		copy(readable[r.Src:], testkit.Filled(1, int(r.Size)))
		copy(writable[r.Dst:], testkit.Filled(1, int(r.Size)))
	}

	stores = make(map[int]int)
	m, p := machine{memory, func(store bool, at uint64, n int) {
		allowed := readable[at:][:n]
		if store {
			allowed = writable[at:][:n]
			defer clear(allowed) // each byte is written once
			stores[n]++
		}
		if bytes.IndexByte(allowed, 0) >= 0 {
			t.Fatalf("a bad access of %d bytes at %d; a store is %v", n, at, store)
		}
	}}, parse(kernelText)
	for thread := range uint64(blocksFor(len(rows)) * blockThreads) {
		m.run(p, map[string]uint64{
			"table": uint64(size), "rows": uint64(len(rows)),
			"%ctaid.x": thread / blockThreads, "%ntid.x": blockThreads, "%tid.x": thread % blockThreads,
		})
	}
	testkit.WantBytes(t, memory, want)
	return stores
}

func TestTheKernelCopiesAnySizeAtAnyAlignment(t *testing.T) {
	var rows []Row
	var end Address
	add := func(dstOff, srcOff, size int64) {
		slot := size&^15 + 32
		rows = append(rows, Row{Dst: end.Plus(dstOff), Src: end.Plus(slot + srcOff), Size: size})
		end = end.Plus(2 * slot)
	}
	for offs := range int64(256) {
		add(offs%16, offs/16, offs%19)
		add(offs%16, offs/16, 150+offs%7)
	}
	for _, size := range []int64{0, 511, 512, 528, 1024, 1040, 1536, 1552, 2047, 2048, 2064, 4096, 8192} {
		add(0, 0, size)
		add(5, 5, size)
		add(2, 6, size)
	}
	interpret(t, rows, int(end))
}

func TestTheKernelIsAsWideAsTheAlignmentAllows(t *testing.T) {
	for _, c := range []struct {
		dstOff, srcOff Address
		width, stores  int
	}{{0, 0, 16, 256}, {3, 3, 16, 255}, {0, 4, 4, 1024}, {0, 1, 1, 4096}} {
		if got := interpret(t, []Row{{Dst: c.dstOff, Src: 8192 + c.srcOff, Size: 4096}}, 16384); got[c.width] != c.stores {
			t.Errorf("%+v gave %v", c, got)
		}
	}
}
