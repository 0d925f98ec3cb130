package rails_test

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// ringKeys is how many keys a lane's two ends import before any copy: the peer's ring, on each of two queues.
const ringKeys = 4

func awaitImported(t *testing.T, network *softnic.Network, want int) {
	t.Helper()
	Eventually(t, "the right number of imported keys", func() bool {
		c := network.Counts()
		return c.Imports-c.Releases == want
	})
}

// regions returns n registered regions of 1,000 bytes, end to end.
func regions(agent *ferry.Agent, n int) ferry.List {
	lists := make([]ferry.List, n)
	for i := range lists {
		lists[i] = Must(agent.Register(Noise(byte(i), 1000))).All()
	}
	return ferry.Concat(lists...)
}

func TestKeysAreImportedOnceAndReleased(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*conformance.Pair, *ferry.Share, *ferry.Region) error
		left int
	}{
		"the region closes":  {func(_ *conformance.Pair, _ *ferry.Share, r *ferry.Region) error { return r.Close() }, ringKeys},
		"the queue is reset": {func(_ *conformance.Pair, s *ferry.Share, _ *ferry.Region) error { return s.Close() }, ringKeys},
		"the link ends":      {func(p *conformance.Pair, _ *ferry.Share, _ *ferry.Region) error { return p.Peer.Close() }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			network, p := newPair(t, softnic.Options{KeySize: 200})
			share, remote := p.Share(regions(p.Owner, 10))
			local := p.Local(make([]byte, remote.Size()))
			for range 3 {
				wantTransfer(t, p.Start(local.All(), remote.All(), ""))
			}
			if imports := network.Counts().Imports; imports != ringKeys+10 {
				t.Errorf("%d keys were imported", imports)
			}
			Check(t, c.end(p, share, remote))
			awaitImported(t, network, c.left)
		})
	}
}

func TestKeysThatCannotBeImportedLeaveTheCopyToTheRing(t *testing.T) {
	network, p := newPair(t, softnic.Options{MaxImports: 2})
	_, remote := p.Share(regions(p.Owner, 2))
	got := make([]byte, 2000)
	wantTransfer(t, p.Start(p.Local(got).All(), remote.All(), ""), "could not be imported", "too many")
	WantBytes(t, got, append(Noise(0, 1000), Noise(1, 1000)...))
	awaitImported(t, network, ringKeys)
}

func TestLongerKeysAllowFewerRanges(t *testing.T) {
	network, p := newPair(t, softnic.Options{KeySize: 200}, softnic.Options{})
	const most = 139
	all := regions(p.Owner, most+1)
	before := network.Counts().Registrations
	share, _ := p.Share(all)
	WantError(t, share.Fallback(), nil, "over 139 separate ranges")
	if made := network.Counts().Registrations - before; made != 2 {
		t.Errorf("%d registrations were made in vain", made)
	}
	_, remote := p.Share(regions(p.Owner, most))
	got := make([]byte, remote.Size())
	wantTransfer(t, p.Start(p.Local(got).All(), remote.All(), ""))
	WantBytes(t, got[(most-1)*1000:], Noise(most-1, 1000))
}
