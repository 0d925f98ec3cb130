package engine

import (
	"context"
	"net/netip"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const pulledSize = 2 << 20

// A pullFixture has an exposed pool of Noise(1) at the owner, and a region of zeros at its peer.
type pullFixture struct {
	owner, other *Agent
	peer         *Peer
	pool, local  *list.List
}

func newPullFixture(t *testing.T) pullFixture {
	network := new(softnic.Network)
	soft := rails.New("soft", func(netip.Addr) ([]nic.Device, error) {
		return []nic.Device{network.NewDevice(softnic.Options{})}, nil
	})
	s := pullFixture{owner: newAgent(t, soft), other: newAgent(t, soft)}
	s.peer = Must(s.other.Connect(Context(t), s.owner.Ticket()))
	pool := Must(s.owner.Alloc(pulledSize))
	copy(pool.Bytes(), Noise(1, pulledSize))
	Check(t, pool.Expose())
	s.pool, s.local = list.Range(pool.Region, 0, pulledSize), list.Range(Must(s.other.Alloc(pulledSize)).Region, 0, pulledSize)
	return s
}

func (s pullFixture) read(ctx context.Context, share *Share) (*Request, error) {
	read := Must(s.other.Prepare(s.local, list.Range(Must(s.peer.Open(ctx, share.Name())).Region, 0, pulledSize)))
	return read, read.perform(ctx, 0, nil)
}

func TestAShareThatCannotBeMappedIsPulled(t *testing.T) {
	s := newPullFixture(t)
	for spoil, path := range []string{"mapped", "soft"} {
		share := Must(s.owner.Share(s.pool, ShareOptions{Readable: true, Mappable: true}))
		share.layout.Regions()[0].Memory[2] += byte(spoil) // of the token
		got := s.local.Regions()[0].Memory
		clear(got)
		read, err := s.read(Context(t), share)
		if err != nil || read.Fallback() != nil || read.Stats().Path != path {
			t.Fatalf("got %+v with error %v and fallback %v", read.Stats(), err, read.Fallback())
		}
		WantBytes(t, got, Noise(1, pulledSize))
	}
}

func TestAnOwnerWhoseExposedLayoutLiesIsDropped(t *testing.T) {
	// The layout ends with one run: its count, size, origin and stride.
	for cause, edit := range map[string]func(run []byte){
		"for a share of":             func(run []byte) { run[10]-- },
		"does not lie in its region": func(run []byte) { run[16]++ },
		"malformed or cut short":     func(run []byte) { run[0]-- },
	} {
		s := newPullFixture(t)
		share := Must(s.owner.Share(s.pool, ShareOptions{Readable: true}))
		layout := share.layout.Regions()[0].Memory
		edit(layout[len(layout)-32:])
		_, err := s.read(Context(t), share)
		WantError(t, err, errs.ErrProtocol, cause)
		WantError(t, s.peer.Err(), errs.ErrProtocol)
	}
}

func TestAPulledWriteReachesOnlyWhatMayBeWritten(t *testing.T) {
	s := newPullFixture(t)
	Check(t, s.other.regions[s.local.Regions()[0]].Expose())
	write := func(options ShareOptions, off int64) error {
		id := Must(s.owner.Share(s.pool.Cut(list.ByteRange{Len: 100}), options)).descriptor.ID
		return ErrOf(remote{s.peer}.WriteStep(Context(t), []wire.Extent{{Share: id, Off: off, Len: 100}}, s.local.Cut(list.ByteRange{Len: 100})))
	}
	WantError(t, write(ShareOptions{Readable: true}, 0), errs.ErrDenied, "may not be written")
	WantError(t, write(ShareOptions{Writable: true}, 1), errs.ErrRange)
	WantBytes(t, s.pool.Regions()[0].Memory, Noise(1, pulledSize))

	if d := Must(s.owner.Share(s.pool, ShareOptions{Writable: true})).descriptor; d.Exposed != 0 || d.Keys != nil {
		t.Errorf("a share that may not be read has %+v", d)
	}
}

func TestALayoutHasNoKeysToARegionOfWhichNoByteIsShared(t *testing.T) {
	s := newPullFixture(t)
	other := Must(s.owner.Alloc(4096))
	Check(t, other.Expose())
	share := Must(s.owner.Share(list.Concat([]*list.List{list.Range(other.Region, 100, 0), s.pool}), ShareOptions{Readable: true}))
	if regions, _, err := wire.ParseExposedRegions(share.layout.Regions()[0].Memory, 2); err != nil || len(regions) != 1 {
		t.Errorf("the layout has %d regions, and error %v", len(regions), err)
	}
	Check(t, ErrOf(s.read(Context(t), share)))
	WantBytes(t, s.local.Regions()[0].Memory, Noise(1, pulledSize))
}

// Each range could be near other NICs, and so a short layout could split a copy into as many parts as it has bytes.
func TestAnExposedRegionIsOneRange(t *testing.T) {
	keys := &wire.Keys{Rails: 1, Ends: []int64{1, 2}, Packed: [][]byte{{1}, {2}}}
	WantError(t, ErrOf(wire.NewExposedRegion(wire.Descriptor{Size: 2, Keys: keys}).Parse()), errs.ErrProtocol, "one key for each NIC")
}

// The timer that revokes the keys and closes the share has yet to come, or has missed a share that was being made.
func TestAPullOfMemoryThatIsKnownToBeRemappedFails(t *testing.T) {
	s := newPullFixture(t)
	read, err := s.read(Context(t), Must(s.owner.Share(s.pool, ShareOptions{Readable: true})))
	Check(t, err)
	s.pool.Regions()[0].Registration.Guard.StartClose()
	WantError(t, read.perform(Context(t), 0, nil), errs.ErrRevoked)
}

func TestAPreparedWriteFromRemappedMemoryIsCopiedAndSaysWhy(t *testing.T) {
	s := newPullFixture(t)
	source := s.other.regions[s.local.Regions()[0]]
	Check(t, source.Expose())
	share := Must(s.owner.Share(s.pool, ShareOptions{Writable: true}))
	write := Must(s.other.Prepare(list.Range(Must(s.peer.Open(Context(t), share.Name())).Region, 0, pulledSize), s.local))
	source.Registration.Guard.StartClose()
	Check(t, write.perform(Context(t), 0, nil))
	WantError(t, write.Fallback(), region.ErrRemapped)
	WantBytes(t, s.pool.Regions()[0].Memory, make([]byte, pulledSize))
}

func TestImportedDescriptorsAreValidatedBeforeTheyAreUsed(t *testing.T) {
	s := newPullFixture(t)
	pool := Must(s.owner.Alloc(4096))
	share := func() *Share {
		return Must(s.owner.Share(list.Range(pool.Region, 0, 4096), ShareOptions{Readable: true}))
	}
	closed := share()
	closed.Close()
	stale := s.peer.OpenDescriptor(closed.Descriptor())
	var open []*Region
	for range 160 {
		open = append(open, s.peer.OpenDescriptor(share().Descriptor()))
	}
	for _, r := range open {
		Eventually(t, "a share to be validated", func() bool { return r.KeysValidated.Load() == s.peer.epoch.Load() })
		read := Must(s.other.Prepare(s.local.Cut(list.ByteRange{Len: 4096}), list.Range(r.Region, 0, 4096)))
		Check(t, read.perform(Context(t), 0, nil))
		Check(t, read.Fallback())
	}
	WantError(t, s.other.Copy(Context(t), s.local.Cut(list.ByteRange{Len: 4096}), list.Range(stale.Region, 0, 4096), nil), errs.ErrRevoked)
}
