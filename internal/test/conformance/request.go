package conformance

import (
	"context"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// busySize is several chunks on every transport.
const busySize = 2 << 20

// awaitProgress returns once a transfer has moved some bytes.
func awaitProgress(t *testing.T, request *ferry.Request) *ferry.Request {
	t.Helper()
	Eventually(t, "progress", func() bool { return request.Stats().Bytes > 0 })
	return request
}

func aCancelledCopyLeavesItsMemoryAlone(t *testing.T, p *Pair) {
	_, source := p.shared(Noise(1, busySize))
	for round := range 4 {
		theirs, remote := p.shared(Filled(1, busySize))
		mine := p.mine(Filled(1, busySize))
		dst, src := mine.Region, source
		if round%2 == 1 {
			dst, src = remote, mine.Region
		}
		request := Must(p.Initiator.Prepare(Endless(dst), Endless(src)))
		ctx, cancel := context.WithCancel(p.Ctx)
		Check(t, request.Start(ctx, noOptions))
		awaitProgress(t, request)
		spared := p.mine(make([]byte, busySize))
		other := p.Start(spared.All(), source.All(), "")
		if round < 2 {
			cancel()
			WantError(t, request.Wait(), context.Canceled)
		} else {
			Check(t, request.Close())
			WantError(t, request.Wait(), ferry.ErrClosed)
		}
		cancel()

		wantIntact := mine.poison(t)
		Check(t, other.Wait())
		p.Drain()
		wantIntact()
		WantBytes(t, theirs.content(), Filled(1, busySize)) // none of the poison was sent
		WantBytes(t, spared.content(), Noise(1, busySize))
	}
}

func aCancelledWriteNeverOverwritesALaterOne(t *testing.T, p *Pair) {
	const stride = 128 << 10
	theirs, remote := p.shared(make([]byte, busySize))
	mine, marks := p.mine(Filled(1, busySize)), p.mine(Filled(2, busySize/stride))
	for range 4 {
		Check(t, awaitProgress(t, p.Start(Endless(remote), Endless(mine.Region), "")).Close())
		// A small write goes ahead of large ones, and by another lane if there is one.
		Check(t, p.Copy(remote.Strided(stride-1, 1, stride, busySize/stride), marks.All()))
		p.Drain()
		for at := stride - 1; at < busySize; at += stride {
			WantBytes(t, theirs.read(at, 1), []byte{2})
		}
	}
}

func aRequestIsStartedAgainHoweverItWasSeenToEnd(t *testing.T, p *Pair) {
	observers := []func(*testing.T, *ferry.Request){
		func(t *testing.T, r *ferry.Request) { Check(t, r.Wait()) },
		func(t *testing.T, r *ferry.Request) { Await(t, r.Done(), "Done") },
		func(t *testing.T, r *ferry.Request) {
			Eventually(t, "Poll", func() bool { return Must(r.Poll()) })
		},
	}
	for _, size := range []int{8, 1 << 20} {
		theirs, mine := make([]byte, size), make([]byte, size)
		request := Must(p.Initiator.Prepare(p.Local(mine).All(), p.Remote(theirs).All()))
		for round := range 12 {
			copy(theirs, Filled(byte(round), size))
			Check(t, request.Start(p.Ctx, noOptions))
			observers[round%len(observers)](t, request)
			WantBytes(t, mine, theirs)
		}
	}
}

func aTransferEndsThoughNobodyWaitsForIt(t *testing.T, p *Pair) {
	for _, size := range []int{8, 4 << 20} {
		request := p.Start(p.Local(make([]byte, size)).All(), p.Remote(make([]byte, size)).All(), "")
		// Stats, unlike Poll, does none of the work.
		Eventually(t, "the bytes", func() bool { return request.Stats().Bytes == int64(size) })
	}
}

func extraMemoryDoesNotGrowWithTheBytes(t *testing.T, p *Pair) {
	// Every piece is the same page, so the copy is far larger than the memory behind it.
	size := p.rounds(256) << 20
	huge := func(r *ferry.Region) ferry.List { return r.Strided(0, 4096, 0, size/4096) }
	remote, local := huge(p.Remote(make([]byte, 4096))), huge(p.Local(make([]byte, 4096)))
	if extra := AllocatedBy(func() { Check(t, p.Copy(remote, local)) }); int(extra) > size/8 {
		t.Fatalf("copying %d bytes allocated %d", size, extra)
	}
}
