package rails_test

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

var (
	soakFaults = flag.Int("faults", 12, "how many faults a soak injects")
	soakSeed   = flag.Uint64("seed", 0, "chooses a soak's faults, and is random unless given")
)

// Both agents write and read back while their NICs fail and recover. No copy may fail, no delayed write may land, and
// each notification comes once, after its bytes.
func TestSoak(t *testing.T) {
	t.Parallel()
	random := soakRandom(t)
	each := slices.Repeat(nics{{Buffers: random.IntN(2) == 0}}, 3)
	h := newHosts(t, each, each, 1+random.IntN(2), ferry.TCP())
	devices := slices.Concat(h.here, h.there)

	soak(t, random, h.network, devices, h.Peer, newRound(t, *h.Pair, h.network), newRound(t, *h.Reversed(), h.network))
	h.Ctx = Context(t)
	h.wantInUse(devices...)
}

func soakRandom(t *testing.T) *rand.Rand {
	seed := cmp.Or(*soakSeed, rand.Uint64())
	t.Logf("-seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// soak repeats each kind of round on a goroutine of its own, while devices fail and recover. It leaves them working.
func soak(t *testing.T, random *rand.Rand, network *softnic.Network, devices []*softnic.Device, peer *ferry.Peer, work ...func(n int64) error) {
	var stop atomic.Bool
	defer stop.Store(true)
	rounds, ended := make([]atomic.Int64, len(work)), make([]<-chan error, len(work))
	for i, round := range work {
		ended[i] = Begin(func() (err error) {
			for err == nil && !stop.Load() {
				err = round(rounds[i].Add(1))
			}
			return err
		})
	}
	awaitRounds := func() {
		for i := range rounds {
			for target := rounds[i].Load() + 2; rounds[i].Load() < target; time.Sleep(time.Millisecond) {
				select {
				case err := <-ended[i]: // each round has a deadline
					t.Fatal(err)
				default:
				}
			}
		}
	}
	repair := func(d *softnic.Device) { d.Lower(false) }
	for range *soakFaults {
		d := devices[random.IntN(len(devices))]
		switch fault := random.IntN(12); {
		case fault < 3:
			d.Lower(true)
		case fault < 5:
			d.Cut(true)
		case fault == 5:
			d.Report(nic.PortReaddressed)
		case fault == 6:
			network.Break(random.IntN(2) == 0)
		case fault < 10:
			repair(d)
		default:
			for _, each := range devices {
				repair(each)
			}
			for began := time.Now(); peer.Path() != "soft"; time.Sleep(10 * time.Millisecond) { // or TCP would take most faults
				if time.Since(began) > time.Minute {
					t.Fatal("the peer has stayed on TCP")
				}
			}
		}
		if random.IntN(3) > 0 { // or else the next fault hits the recovery
			awaitRounds()
		}
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
	}
	stop.Store(true)
	for _, e := range ended {
		Check(t, Await(t, e, "the copies"))
	}
	for _, d := range devices {
		repair(d)
	}
}

// newRound returns a function that writes scattered blocks, checks them, and reads them back.
func newRound(t *testing.T, p conformance.Pair, network *softnic.Network) func(n int64) error {
	const size, block = 768 << 10, 32 << 10
	theirs, out, in := make([]byte, size), make([]byte, size), make([]byte, size)
	order := rand.Perm(size / block)
	scattered := func(r *ferry.Region) ferry.List { return r.Blocks(block).Pick(order) }
	remote, from, into := scattered(p.Remote(theirs)), scattered(p.Local(out)), scattered(p.Local(in))
	contents := [][]byte{Noise(1, size), Noise(2, size), Noise(3, size)}
	return func(n int64) error {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		copy(out, contents[n%3])
		if err := p.Initiator.Copy(ctx, remote, from, ferry.CopyOptions{Notify: fmt.Append(nil, n)}); err != nil {
			return err
		}
		if got, err := p.Owner.NextNotification(ctx); err != nil || string(got.Data) != fmt.Sprint(n) {
			return fmt.Errorf("got notification %q in place of %d: %w", got.Data, n, err)
		}
		network.ReleaseDelayed()
		if err := p.Initiator.Copy(ctx, into, remote, ferry.CopyOptions{}); err != nil {
			return err
		}
		if !bytes.Equal(in, out) {
			return fmt.Errorf("round %d has read back other bytes than it wrote", n)
		}
		return nil
	}
}
