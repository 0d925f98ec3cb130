// Package storetest checks that a store keeps the contracts of [ferry.Store] and of package store.
//
// It first calls the store directly, to check each rule by itself. It then tests Ferry's guarantees with the store on
// both sides of local and remote copies, as Ferry does for its own stores. Its agents listen only on loopback.
//
// Later releases may add checks, but only of rules that the contracts already state.
package storetest

import (
	"io"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
)

// A Harness says how to make the store under test.
type Harness struct {
	// New returns a new store that holds content, with len(content) as its Size. It may keep content. The suite closes
	// the store. Use t.Cleanup for the rest. There may be 600 stores at once, and the largest is 5 MiB.
	New func(t testing.TB, content []byte) (ferry.Store, Backing)

	// SkipLeakCheck lets goroutines and descriptors outlive the subtest that started them, as the idle connections of a
	// shared client do. Set it too if other tests run in parallel with this one.
	SkipLeakCheck bool
}

// A Backing reaches a store's bytes without going through the store, even after that has been closed. It may be used
// while the store is. If it also has the Truncate method of os.File, the suite checks reads that go past the end.
type Backing interface {
	io.ReaderAt
	io.WriterAt
}

// Run runs the suite as subtests of t. A store that cannot be written gets only the checks of reading. Run it with the
// race detector too, which sees more of the memory that is used too late.
func Run(t *testing.T, h Harness) {
	conformance.StoreHarness{
		New:           func(t testing.TB, content []byte) (ferry.Store, conformance.Backing) { return h.New(t, content) },
		SkipLeakCheck: h.SkipLeakCheck,
	}.Run(t)
}
