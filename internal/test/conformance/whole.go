package conformance

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These cases write regions only whole, so they hold for objects too.

func wholeRegionsAreCopiedFromAndToEverySide(t *testing.T, p *Pair) {
	const block, count, size = 4099, 400, 4099 * 400
	content, order := Noise(1, size), rand.New(rand.NewPCG(5, 6)).Perm(count)
	shuffled := func(r *ferry.Region) ferry.List { return r.Blocks(block).Pick(order) }
	first, second, last := p.mine(make([]byte, size)), p.mine(make([]byte, size)), make([]byte, size)
	theirs, remote := p.shared(make([]byte, size))

	Check(t, p.Copy(shuffled(first.Region), shuffled(p.Local(content))))
	WantBytes(t, first.content(), content)
	Check(t, p.Start(shuffled(remote), shuffled(first.Region), "stored").Wait())
	p.WantNotification("stored")
	WantBytes(t, theirs.content(), content)
	Check(t, p.Start(second.Blocks(1000), remote.All(), "fetched").Wait())
	p.WantNotification("fetched")
	WantBytes(t, second.content(), content)
	Check(t, p.Copy(first.All(), p.mine(Noise(2, size)).All()))
	WantBytes(t, first.content(), Noise(2, size))
	Check(t, p.Copy(shuffled(p.Local(last)), shuffled(second.Region)))
	WantBytes(t, last, content)
}

// The memory is unmapped as it closes, so a kernel or a client that still had it would fault or fail.
func closingARegionUnderLiveIO(t *testing.T, p *Pair) {
	const size = 3 << 20
	content := Noise(1, size)
	for round := range 12 {
		writes, closesMemory, throughPeer := round%2 == 1, round/2%3 == 0, round/2%3 == 1
		var stored buffer
		var reached *ferry.Region
		memory, want := Must(p.Initiator.Alloc(size)), ferry.ErrClosed
		if throughPeer {
			stored, reached = p.shared(content)
			want = ferry.ErrRevoked
		} else {
			stored = p.mine(content)
			reached = stored.Region
		}
		copy(memory.Bytes(), content)
		dst, src := memory.Blocks(4096), reached.All()
		if writes {
			dst, src = src, dst
		}
		ended := p.keepCopying(dst, src)
		time.Sleep(time.Duration(round) * 300 * time.Microsecond) // so that Close meets transfers at different stages

		if closesMemory {
			Check(t, memory.Close())
			WantError(t, Await(t, ended, "the copies to end"), want, "region")
			WantBytes(t, stored.content(), content)
			continue
		}
		Check(t, stored.Close())
		WantBytes(t, stored.content(), content)
		wantIntact := stored.poison(t)
		WantError(t, Await(t, ended, "the copies to end"), want)
		wantIntact()
		// A read from a mapping, or of a file's pages that TCP has spliced, learns only afterwards that it has failed.
		_, isFile := stored.backing.(*os.File)
		confirmedLater := throughPeer && (p.harness.Mappable || (isFile && p.Peer.Path() == "tcp"))
		if !bytes.Equal(memory.Bytes(), content) && !confirmedLater {
			t.Fatalf("in round %d, the store was read after it had closed", round)
		}
		Check(t, memory.Close())
	}
}

// keepCopying copies again and again until that fails. It returns once the first is done.
func (p *Pair) keepCopying(dst, src ferry.List) <-chan error {
	Check(p.t, p.Copy(dst, src))
	request := p.Start(dst, src, "")
	return Begin(func() (err error) {
		for err == nil { // until the pair's context ends, at the latest
			err = request.Wait()
			if err == nil {
				err = request.Start(p.Ctx, noOptions)
			}
		}
		return err
	})
}

func aCancelledLocalCopyReleasesBothSides(t *testing.T, p *Pair) {
	stored, memory := p.mine(Noise(1, busySize)), make([]byte, busySize)
	request := Must(p.Initiator.Prepare(p.Local(memory).All(), stored.All()))
	for round, failures := 0, 0; failures < 3; round++ {
		ctx, cancel := context.WithCancel(p.Ctx)
		Check(t, request.Start(ctx, noOptions))
		cancel()
		err := request.Wait()
		if errors.Is(err, context.Canceled) {
			failures++
		} else if err != nil || round == 1000 {
			t.Fatalf("no transfer was cancelled: %v", err)
		}
		copy(memory, Filled(0xdd, busySize))
		p.Drain()
		WantBytes(t, memory, Filled(0xdd, busySize))
	}
	Check(t, errors.Join(request.Start(p.Ctx, noOptions), request.Wait()))
	WantBytes(t, memory, Noise(1, busySize))
}
