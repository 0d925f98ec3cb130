package region

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAnIndexAgreesWithOneSortedSlice(t *testing.T) {
	const count, addresses = 6 * maxLeaf, 500
	var x index
	var model []mapping
	check := func() {
		t.Helper()
		address := uintptr(rand.IntN(addresses))
		want := slices.DeleteFunc(slices.Clone(model), func(m mapping) bool { return m.start > address })
		slices.Reverse(want)
		if !slices.Equal(slices.Collect(x.backFrom(address)), want) {
			t.Fatalf("the index differs at %d, with %d mappings", address, len(model))
		}
	}
	for serial := range uint32(count) {
		m := mapping{start: uintptr(rand.IntN(addresses)), serial: serial + 1}
		at, _ := slices.BinarySearchFunc(model, m, compareMappings)
		x.add(m)
		model = slices.Insert(model, at, m)
		check()
	}
	for range count {
		at := rand.IntN(len(model))
		x.remove(model[at])
		model = slices.Delete(model, at, at+1)
		check()
	}
}
