package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const mappedSize = 4 << 20

var mappable = ferry.ShareOptions{Access: ferry.Read | ferry.Write, Mappable: true}

func allocate(agent *ferry.Agent, content []byte) *ferry.Region {
	region := Must(agent.Alloc(int64(len(content))))
	copy(region.Bytes(), content)
	return region
}

func shareMappable(p *conformance.Pair, l ferry.List) (*ferry.Share, *ferry.Region) {
	share := Must(p.Owner.Share(l, mappable))
	return share, Must(p.Peer.Open(p.Ctx, share.Name()))
}

func wantPath(t *testing.T, request *ferry.Request, path string) {
	t.Helper()
	Check(t, request.Wait())
	if request.Stats().Path != path {
		t.Fatalf("got %+v, want path %s; fallback: %v", request.Stats(), path, request.Fallback())
	}
}

func readOnlyMappings() int {
	count := 0
	for line := range strings.Lines(string(Must(os.ReadFile("/proc/self/maps")))) {
		if strings.Contains(line, " r--s ") && strings.Contains(line, "ferry-region") {
			count++
		}
	}
	return count
}

func TestScatteredBlocksOfSeveralSharesAreReadFromMappings(t *testing.T) {
	const block, blocks = 1000, mappedSize / 1000
	p := newPair(t, ferry.Config{})
	first, second := allocate(p.Owner, Noise(1, mappedSize)), allocate(p.Owner, Noise(2, mappedSize))
	picked := ferry.Concat(first.Blocks(block).Slice(0, blocks), second.Blocks(block).Slice(0, blocks)).Pick(rand.Perm(2 * blocks))
	_, scattered := shareMappable(p, picked)
	_, whole := shareMappable(p, second.All())
	got, want := make([]byte, picked.Size()+mappedSize-1), make([]byte, picked.Size()+mappedSize-1)
	Check(t, p.Owner.Copy(p.Ctx, Must(p.Owner.Register(want)).All(), ferry.Concat(picked, second.Range(1, mappedSize-1)), noOptions))

	read := p.Start(p.Local(got).Blocks(777), ferry.Concat(scattered.All(), whole.Range(1, mappedSize-1)), "read")
	wantPath(t, read, "mapped")
	Check(t, read.Fallback())
	WantBytes(t, got, want)
	p.WantNotification("read")

	copy(second.Bytes(), Noise(3, mappedSize))
	Check(t, read.Start(p.Ctx, noOptions))
	wantPath(t, read, "mapped")
	WantBytes(t, got[picked.Size():], Noise(3, mappedSize)[1:])
}

func TestAMappingOfHostMemoryOutlivesItsShareButNotItsRegion(t *testing.T) {
	p := newPair(t, ferry.Config{})
	pool, mine := allocate(p.Owner, Noise(1, mappedSize)), p.Local(make([]byte, mappedSize))
	for range 2 {
		share, remote := shareMappable(p, pool.All())
		wantPath(t, p.Start(mine.All(), remote.All(), ""), "mapped")
		Check(t, share.Close())
		WantError(t, p.Start(mine.All(), remote.All(), "read").Wait(), ferry.ErrRevoked)
		Check(t, remote.Close())
	}
	p.WantNoNotification()
	if readOnlyMappings() != 1 {
		t.Fatalf("the pool is mapped %d times", readOnlyMappings())
	}

	_, remote := shareMappable(p, pool.All())
	read := p.Start(mine.All(), remote.All(), "")
	Check(t, errors.Join(read.Wait(), pool.Close()))
	Eventually(t, "the reader to unmap", func() bool { return readOnlyMappings() == 0 })
	Check(t, read.Start(p.Ctx, noOptions))
	WantError(t, read.Wait(), ferry.ErrRevoked)
}

func TestOnlyAShareThatOptsInIsMapped(t *testing.T) {
	p := newPair(t, ferry.Config{})
	pool, mine := allocate(p.Owner, Noise(1, mappedSize)), p.Local(make([]byte, mappedSize))
	_, opted := shareMappable(p, pool.All())
	_, plain := p.Share(pool.All())
	for _, request := range []*ferry.Request{
		p.Start(mine.All(), plain.All(), ""), p.Start(opted.All(), mine.All(), ""), p.Start(mine.Range(0, 8), opted.Range(0, 8), ""),
	} {
		wantPath(t, request, "shm")
		Check(t, request.Fallback())
	}
	mixed := p.Start(mine.All(), ferry.Concat(opted.Range(0, 1), plain.Range(1, mappedSize-1)), "")
	wantPath(t, mixed, "shm")
	WantError(t, mixed.Fallback(), nil, "is not Mappable")
	if readOnlyMappings() != 0 {
		t.Fatal("the pool has been mapped")
	}
}

func TestHostMemoryThatCannotBeMappedSaysWhy(t *testing.T) {
	const size = 64 << 10
	p := newPair(t, ferry.Config{})
	for reason, region := range map[string]*ferry.Region{
		"regions from Alloc":  Must(p.Owner.Register(Noise(1, size))),
		"under 1048576 bytes": allocate(p.Owner, Noise(1, size)),
	} {
		share, remote := shareMappable(p, region.All())
		got := make([]byte, size)
		read := p.Start(p.Local(got).All(), remote.All(), "")
		wantPath(t, read, "shm")
		WantError(t, share.Fallback(), nil, reason)
		WantError(t, read.Fallback(), nil, reason)
		WantBytes(t, got, Noise(1, size))
	}

	_, remote := shareMappable(p, allocate(p.Owner, Noise(1, mappedSize)).All())
	file := Must(p.Initiator.Attach(conformance.SizedFile{File: Must(os.CreateTemp(t.TempDir(), "")), Extent: mappedSize}))
	read := p.Start(file.All(), remote.All(), "")
	wantPath(t, read, "shm")
	WantError(t, read.Fallback(), nil, "not host memory")
}

func TestAMappedReadWaitsForItsFrozenOwnerAndHoldsNothing(t *testing.T) {
	launcher := conformance.Harness{
		Config: func() ferry.Config { return ferry.Config{} }, Mappable: true,
		NewRegion: func(_ testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
			region := allocate(agent, content)
			return region, conformance.PlainMemory(region.Bytes())
		},
	}.Launcher(t)
	owner := launcher.Start(t, launcher.Command(t), "")
	owner.Share("pool", 1, mappedSize)
	p := conformance.Connect(t, newAgent(t, "reader", ferry.Config{}), owner.Ticket)
	pool, mine := Must(p.Peer.Open(p.Ctx, "pool")), Must(p.Initiator.Alloc(mappedSize))
	read := p.Start(mine.All(), pool.All(), "")
	wantPath(t, read, "mapped")
	WantBytes(t, mine.Bytes(), Noise(1, mappedSize))

	Check(t, owner.Freeze())
	ctx, cancel := context.WithCancel(p.Ctx)
	Check(t, read.Start(ctx, noOptions))
	waiting := Begin(read.Wait)
	WantPending(t, waiting, "the read")
	cancel()
	WantError(t, Await(t, waiting, "the cancelled read"), context.Canceled)
	Check(t, read.Start(p.Ctx, noOptions))
	Check(t, Await(t, Begin(mine.Close), "the region to close"))
	WantError(t, read.Wait(), ferry.ErrClosed)

	Check(t, owner.Kill())
	Eventually(t, "the reader to unmap", func() bool { return readOnlyMappings() == 0 })
}
