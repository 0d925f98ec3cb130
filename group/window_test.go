package group

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

type access struct {
	verb, target, offset int
	values               []int32
}

const (
	put = iota
	get
	accumulate
)

func randomAccesses(random *rand.Rand, windows [][]int32, count int) (accesses []access) {
	for i := range count {
		target := random.IntN(len(windows))
		most := len(windows[target])
		if i%100 > 3 {
			most = min(most, 20)
		}
		size := random.IntN(most + 1)
		accesses = append(accesses, access{random.IntN(3), target, random.IntN(len(windows[target]) - size + 1), numbered(i, 0, size)})
	}
	return accesses
}

// applyToModel applies an epoch to the windows, and returns what each rank's
// gets see.
func applyToModel(windows [][]int32, accesses [][]access) (seen [][]int32) {
	for _, own := range accesses {
		var values []int32
		for _, a := range own {
			if a.verb == get {
				values = append(values, windows[a.target][a.offset:][:len(a.values)]...)
			}
		}
		seen = append(seen, values)
	}
	for step := range windows {
		for origin, own := range accesses {
			for _, a := range own {
				if a.target != (origin+step)%len(windows) || a.verb == get {
					continue
				}
				for i, v := range a.values {
					if a.verb == accumulate {
						v += windows[a.target][a.offset+i]
					}
					windows[a.target][a.offset+i] = v
				}
			}
		}
	}
	return seen
}

func TestOverlappingAccessesHaveTheDocumentedOutcome(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		for _, counts := range [][]int{{50}, {150_000, 1000}, {70_000, 0, 9, 30_000}} {
			ranks, random := s.join(t, len(counts)), rand.New(rand.NewPCG(1, 2))
			var exposed, model [][]int32
			for rank, count := range counts {
				exposed, model = append(exposed, numbered(rank, 0, count)), append(model, numbered(rank, 0, count))
			}
			windows := make([]*Window, len(ranks))
			run(t, ranks, func(ctx context.Context, g *Group) (err error) {
				windows[g.Rank()], err = g.Expose(ctx, Slice(exposed[g.Rank()]))
				return err
			})
			for _, count := range []int{0, 1, 300} {
				var accesses [][]access
				for range ranks {
					accesses = append(accesses, randomAccesses(random, model, count))
				}
				seen := applyToModel(model, accesses)
				run(t, ranks, func(ctx context.Context, g *Group) (err error) {
					me := g.Rank()
					w, got := windows[me], make([]int32, 0, len(seen[me]))
					for _, a := range accesses[me] {
						switch offset := 4 * int64(a.offset); a.verb {
						case put:
							err = errors.Join(err, w.Put(a.target, offset, Slice(a.values)))
						case get:
							got = got[:len(got)+len(a.values)]
							err = errors.Join(err, w.Get(a.target, offset, Slice(got[len(got)-len(a.values):])))
						default:
							err = errors.Join(err, Accumulate(w, a.target, offset, a.values, Sum))
						}
					}
					return errors.Join(err, w.Fence(ctx), equal(got, seen[me]), equal(exposed[me], model[me]))
				})
			}
		}
	})
}

func TestAnyNumberOfAccessesFitInAnEpoch(t *testing.T) {
	run(t, overShm.join(t, 3), func(ctx context.Context, g *Group) (err error) {
		counter, one := make([]float64, 1), []float64{1}
		w := Must(g.Expose(ctx, Slice(counter)))
		for range []int{1024, 5000, 2048}[g.Rank()] {
			err = errors.Join(err, Accumulate(w, (g.Rank()+1)%3, 0, one, Sum))
		}
		return errors.Join(err, w.Fence(ctx), equal(counter, []float64{2048, 1024, 5000}[g.Rank():][:1]))
	})
}

func TestAFileCanBeExposed(t *testing.T) {
	agent, ranks := newAgent(t), overShm.join(t, 2)
	regions := []*ferry.Region{inFile(t, agent, Filled(1, large)), Must(agent.Alloc(0))}
	run(t, ranks, func(ctx context.Context, g *Group) error {
		w, got := Must(g.Expose(ctx, List(regions[g.Rank()].All()))), make([]byte, large)
		return errors.Join(w.Put(0, 0, Slice(Filled(5, large/2))), w.Fence(ctx),
			Accumulate(w, 0, 0, Filled(2, large), Product), w.Fence(ctx),
			w.Get(0, 0, Slice(got)), w.Fence(ctx), equal(got, slices.Concat(Filled(20, large/2), Filled(4, large-large/2))))
	})
}

func TestBadAccessesAreRefusedAtOnce(t *testing.T) {
	w, eight := Must(overShm.join(t, 1)[0].Expose(Context(t), Slice(make([]byte, 10)))), []int64{1}
	for phrase, err := range map[string]error{
		"put to rank 1: bad range: the group has ranks 0 to 0": w.Put(1, 0, Slice(eight)),
		"8 bytes at 3 do not lie in the 10":                    w.Get(0, 3, Slice(eight)),
		"at -1":                                                w.Put(0, -1, Slice(eight)),
		"at 9223372036854775807":                               w.Put(0, math.MaxInt64, Slice(eight)),
		"accumulate to rank 0: bad range: unknown op 0":        Accumulate(w, 0, 0, eight, 0),
	} {
		WantError(t, err, ferry.ErrRange, phrase)
	}
}

func TestAFenceThatCannotBeginFailsOnAllRanksAndDropsItsAccesses(t *testing.T) {
	ranks, agent := overShm.join(t, 2), newAgent(t)
	regions := []*ferry.Region{Must(agent.Alloc(1)), Must(agent.Alloc(1))}
	run(t, ranks, func(ctx context.Context, g *Group) error {
		region := regions[g.Rank()]
		windows := []*Window{Must(g.Expose(ctx, List(region.All()))), Must(g.Expose(ctx, Buffer{}))}
		w := windows[0]
		Check(t, w.Put(0, 0, Slice([]byte{1})))
		WantError(t, w.Fence(Cancelled()), context.Canceled)
		if g.Rank() == 0 {
			Check(t, w.Put(0, 0, Slice([]byte{2})))
		}
		WantError(t, windows[g.Rank()].Fence(ctx), ErrMismatch, "fence (id 0", "fence (id 1")
		Check(t, errors.Join(w.Fence(ctx), equal(region.Bytes(), []byte{0})))
		if g.Rank() == 1 {
			Check(t, region.Close())
		}
		WantError(t, w.Fence(ctx), ferry.ErrClosed, "rank 1", "a region has been closed")
		return g.Barrier(ctx)
	})
}
