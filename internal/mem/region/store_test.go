package region

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

// A provider is a Batcher and an Object, of which only Size and Parts may be called.
type provider struct {
	Store
	store.Batcher
	store.Object
	capabilities store.Capabilities
	parts        func(n int64) (int64, int)
}

func (*provider) Size() int64                        { return 100 }
func (p *provider) Parts(n int64) (int64, int)       { return p.parts(n) }
func (p *provider) Capabilities() store.Capabilities { return p.capabilities }

func newProvider(change func(*provider, *store.Capabilities)) *provider {
	p := &provider{parts: func(int64) (int64, int) { return 1, 1 }}
	p.capabilities = store.Capabilities{Self: p, Path: "test", Batcher: p}
	change(p, &p.capabilities)
	return p
}

func TestBadCapabilitiesAreRefused(t *testing.T) {
	withParts := func(parts func(int64) (int64, int)) func(*provider, *store.Capabilities) {
		return func(p *provider, c *store.Capabilities) { c.Batcher, c.Object, p.parts = nil, p, parts }
	}
	for phrase, change := range map[string]func(*provider, *store.Capabilities){
		"need Self":            func(_ *provider, c *store.Capabilities) { c.Self = nil },
		"comparable":           func(p *provider, c *store.Capabilities) { c.Self = *p },
		"both":                 func(p *provider, c *store.Capabilities) { c.Object = p },
		"Parts(0) returns 0":   withParts(func(n int64) (int64, int) { return n / 4, 4 }),
		"Parts(100) returns 1": withParts(func(n int64) (int64, int) { return 1, int(1 - n) }),
	} {
		WantError(t, ErrOf(CapabilitiesOf(newProvider(change))), nil, phrase)
	}
	for _, path := range []string{"", "GCS", "a b", "a\xffb", strings.Repeat("a", 17), "tcp", "local", "cuda"} {
		WantError(t, ErrOf(CapabilitiesOf(newProvider(func(_ *provider, c *store.Capabilities) { c.Path = path }))), nil, "its path")
	}
}

func TestOnlyAStoresOwnCapabilitiesCount(t *testing.T) {
	own := newProvider(func(*provider, *store.Capabilities) {})
	if c := Must(CapabilitiesOf(own)); c != (Capabilities{Self: own, Path: "test", Batcher: own}) {
		t.Errorf("got %+v", c)
	}
	type wrapper struct {
		*provider
		_ []int // so that it cannot be compared
	}
	for _, plain := range []Store{wrapper{provider: own}, newProvider(func(_ *provider, c *store.Capabilities) { c.Batcher = nil })} {
		if c := Must(CapabilitiesOf(plain)); c != (Capabilities{ReadOnly: true}) {
			t.Errorf("a %T has %+v", plain, c)
		}
	}
}

func TestPathsAreBounded(t *testing.T) {
	var paths pathSet
	for i := range 2 * maxPaths {
		Check(t, paths.add(fmt.Sprint("p", i%maxPaths)))
	}
	WantError(t, paths.add("another"), errs.ErrLimit)
}
