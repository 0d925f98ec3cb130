package conformance

import (
	"io"
	"reflect"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

// A StoreHarness is what package storetest runs on. Its fields are documented there.
type StoreHarness struct {
	New           func(t testing.TB, content []byte) (ferry.Store, Backing)
	SkipLeakCheck bool
}

// Run checks the rules of the store contract, and then the guarantees that need no helper process.
func (h StoreHarness) Run(t *testing.T) {
	probe := h.checkRules(t)
	if t.Failed() || !probe.writable { // the guarantees would only fail less clearly
		return
	}
	t.Run("Guarantees", func(t *testing.T) {
		Run(t, Harness{
			Config:  func() ferry.Config { return ferry.Config{} },
			Objects: probe.Object != nil, OneProcess: true, SkipLeakCheck: h.SkipLeakCheck,
			NewRegion: func(t testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, Backing) {
				s := h.newSubject(t, content)
				return s.attach(agent), s.backing
			},
		})
	})
}

// CheckRules is the first half of Run, for a store that runs the whole suite with its own [Harness].
func (h StoreHarness) CheckRules(t *testing.T) { h.checkRules(t) }

// checkRules returns a store that shows what kind is under test, unless the test has failed.
func (h StoreHarness) checkRules(t *testing.T) (probe *subject) {
	h.run(t, "Attach", func(t *testing.T) {
		probe = h.newSubject(t, Noise(1, 8))
		probe.checkSelf()
		probe.attach(NewAgent(t, "probe", ferry.Config{}))
	})
	if t.Failed() {
		return nil
	}
	if probe == nil { // -run has left that subtest out
		probe = h.newSubject(t, Noise(1, 8))
	}
	for _, r := range rules {
		if r.appliesTo(probe) {
			h.run(t, r.name, func(t *testing.T) { r.check(t, h) })
		}
	}
	return probe
}

func (h StoreHarness) run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		if !h.SkipLeakCheck {
			leaktest.During(t)
		}
		test(t)
	})
}

// A subject is one store under test.
type subject struct {
	store.Capabilities // zero if Ferry would ignore them

	t        testing.TB
	store    ferry.Store
	backing  Backing
	writable bool
	owned    bool // the suite has yet to close it, or give it to an agent
}

func (h StoreHarness) newSubject(t testing.TB, content []byte) *subject {
	s := &subject{t: t, owned: true}
	s.store, s.backing = h.New(t, Clone(content))
	t.Cleanup(s.close)
	if size := s.store.Size(); size != int64(len(content)) {
		t.Fatalf("a store of %d bytes has a Size of %d", len(content), size)
	}
	_, s.writable = s.store.(io.WriterAt)
	if c, fast := capabilitiesOf(s.store); fast && reflect.ValueOf(c.Self).Comparable() && c.Self == any(s.store) {
		s.Capabilities, s.writable = c, !c.ReadOnly
	}
	return s
}

func capabilitiesOf(s ferry.Store) (c store.Capabilities, fast bool) {
	if provider, ok := s.(store.Provider); ok {
		c = provider.Capabilities()
	}
	return c, c.Batcher != nil || c.Object != nil
}

// checkSelf tells a mistake, which would leave the fast path untested, from a wrapper that embeds a Provider.
func (s *subject) checkSelf() {
	c, fast := capabilitiesOf(s.store)
	if !fast || s.Self != nil || c.Self == nil { // Attach refuses the last
		return
	}
	if reflect.Indirect(reflect.ValueOf(c.Self)).Type() == reflect.Indirect(reflect.ValueOf(s.store)).Type() {
		s.t.Fatal("Capabilities.Self is a copy of the store, so Ferry would ignore the capabilities; use a pointer receiver")
	}
	s.t.Logf("Capabilities.Self is a %T, so this %T is tested through ReadAt and WriteAt", c.Self, s.store)
}

func (s *subject) attach(agent *ferry.Agent) *ferry.Region {
	region, err := agent.Attach(s.store)
	Check(s.t, err)
	s.owned = false
	return region
}

func (s *subject) close() {
	if s.owned {
		s.owned = false
		Check(s.t, s.store.Close())
	}
}
