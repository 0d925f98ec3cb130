package reg

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type fakeQueue struct {
	rail     *nic.Rail
	targets  map[*wire.Keys][]nic.Target
	released int
}

func (q *fakeQueue) Rail() *nic.Rail                               { return q.rail }
func (q *fakeQueue) ImportKeys(k *wire.Keys) ([]nic.Target, error) { return q.targets[k], nil }
func (q *fakeQueue) ReleaseKeys(*wire.Keys)                        { q.released++ }

type fakeNIC struct {
	nic.Device
	key uint32
}

type fakeRegistration struct {
	nic.Registration
	key uint32
}

func (c fakeNIC) Register(nic.Memory, nic.Access) (nic.Registration, error) {
	return fakeRegistration{key: c.key}, nil
}

func (r fakeRegistration) Local() uint32 { return r.key }

// The key that a NIC would be given for memory that it lacks may be that of other memory.
func TestNoBatchIsFilledForANICThatLacksTheMemory(t *testing.T) {
	near := &region.Region{Registration: &region.Registration{Local: make([]uint32, 2)}}
	far := &region.Region{Registration: &region.Registration{Local: make([]uint32, 2)}}
	Check(t, near.Registration.Add(1, fakeNIC{}))
	Check(t, far.Registration.Add(0, fakeNIC{}))
	share := &region.Region{ShareKeys: &wire.Keys{Rails: 1, Ends: []int64{100}}}
	q := &fakeQueue{rail: &nic.Rail{Here: 1, Info: nic.Info{MaxReadSegments: 1, MaxMessage: 100}}}
	q.targets = map[*wire.Keys][]nic.Target{share.ShareKeys: {{}}}
	remote := []list.Extent{{Region: share, Len: 10}, {Region: share, Off: 20, Len: 10}}
	for _, local := range [][]list.Extent{{{Region: far, Len: 20}}, {{Region: near, Len: 10}, {Region: far, Len: 10}}} {
		WantError(t, Fill(new(nic.Batch), q, local, remote), errOtherNICs)
	}
}

func TestKeysImportedAfterTheirRegionClosedAreReleased(t *testing.T) {
	q, remote := new(fakeQueue), new(region.Region)
	remote.Guard.Close()
	Must(importKeys(q, remote))
	if q.released != 1 {
		t.Errorf("the keys were released %d times", q.released)
	}
}

// A batch must pair each local byte with the remote one that the extents do, within the NIC's limits.
func TestBatchesAgreeWithTheirExtents(t *testing.T) {
	const size, total = 100, 200
	q := &fakeQueue{targets: map[*wire.Keys][]nic.Target{}}
	var locals, remotes [2]*region.Region
	for i := range uint64(2) {
		locals[i] = &region.Region{Registration: &region.Registration{Exposure: region.Exposure{Memory: nic.Memory{Address: uintptr(1000 * (i + 1))}}, Local: make([]uint32, 2)}}
		Check(t, locals[i].Registration.Add(1, fakeNIC{key: uint32(i + 1)}))
		remotes[i] = &region.Region{ShareKeys: &wire.Keys{Rails: 1, Ends: []int64{3, 60, size}}}
		q.targets[remotes[i].ShareKeys] = []nic.Target{{Address: 500, Key: 10*i + 1}, {Address: 300, Key: 10*i + 2}, {Address: 700, Key: 10*i + 3}}
	}
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		rail := &nic.Rail{Here: 1, Info: nic.Info{MaxSegments: 3, MaxReadSegments: 2, MaxMessage: 1 + random.IntN(20)}}
		q.rail = rail
		usual := 1 + random.Int64N(8)
		cut := func(from [2]*region.Region) (extents []list.Extent) {
			for left, r := int64(total), from[0]; left > 0; left -= extents[len(extents)-1].Len {
				n := usual
				if random.IntN(12) == 0 {
					n, r = 1+random.Int64N(30), from[random.IntN(2)]
				}
				extents = append(extents, list.Extent{Region: r, Off: random.Int64N(size - n + 1), Len: min(n, left)})
			}
			return extents
		}
		local, remote := cut(locals), cut(remotes)
		var wantHere, wantThere, here, there []nic.Target
		for _, e := range local {
			wantHere = appendBytes(wantHere, uint64(e.Region.Registration.Address)+uint64(e.Off), uint64(e.Region.Registration.Local[1]), int(e.Len))
		}
		for _, e := range remote {
			var share []nic.Target
			for i, target := range q.targets[e.Region.ShareKeys] {
				share = appendBytes(share, target.Address, target.Key, int(e.Region.ShareKeys.Ends[i])-len(share))
			}
			wantThere = append(wantThere, share[e.Off:][:e.Len]...)
		}

		b := nic.Batch{Write: seed%2 == 0}
		Check(t, Fill(&b, q, local, remote))
		for _, op := range b.Ops {
			for _, s := range b.Segments[:op.Segments] {
				here = appendBytes(here, s.Address, uint64(s.Local), int(s.Size))
			}
			n := len(here) - len(there)
			b.Segments = b.Segments[op.Segments:]
			if n == 0 || n > rail.MaxMessage || op.Segments > 3 || (!b.Write && op.Segments > 2) {
				t.Fatalf("seed %d: an operation of %d bytes in %d segments", seed, n, op.Segments)
			}
			there = appendBytes(there, op.Address, op.Key, n)
		}
		if !slices.Equal(here, wantHere) || !slices.Equal(there, wantThere) || len(b.Segments) > 0 {
			t.Fatalf("seed %d: the batch differs from its extents", seed)
		}
	}
}

func appendBytes(bytes []nic.Target, address, key uint64, n int) []nic.Target {
	for i := range uint64(n) {
		bytes = append(bytes, nic.Target{Address: address + i, Key: key})
	}
	return bytes
}
