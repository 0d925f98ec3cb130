package collective

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A mistake changes one rank's call in the operations that it applies to.
type mistake struct {
	name    string
	applies func(operation) bool
	change  func(c *call, s scenario, hosts []int, rank int)
	phrase  string
}

func always(operation) bool { return true }

func only(operations ...operation) func(operation) bool {
	return func(o operation) bool { return slices.Contains(operations, o) }
}

func set(change func(*call)) func(*call, scenario, []int, int) {
	return func(c *call, _ scenario, _ []int, _ int) { change(c) }
}

// replay gives the rank a call that would be right in another scenario.
func replay(change func(*scenario)) func(*call, scenario, []int, int) {
	return func(c *call, s scenario, hosts []int, rank int) {
		change(&s)
		*c = *s.calls(hosts)[rank]
	}
}

// wantAgreedError checks that all ranks get the same error, that no memory changes and that the team goes on.
func (w *world) wantAgreedError(calls []*call, kind error, phrases ...string) {
	w.t.Helper()
	for _, c := range calls {
		c.want = bytes.Clone(c.memory)
	}
	failures := w.make(calls)
	for rank, err := range failures {
		WantError(w.t, err, kind, phrases...)
		WantBytes(w.t, calls[rank].memory, calls[rank].want)
		if !Recoverable(err) || err.Error() != failures[0].Error() {
			w.t.Fatalf("rank %d got %q (recoverable: %v), and rank 0 got %q", rank, err, Recoverable(err), failures[0])
		}
	}
	w.play(scenario{operation: allreduce, count: 3})
}

// tryMistakes makes each mistake on each rank, in small operations and large.
func tryMistakes(t *testing.T, mistakes []mistake, check func(w *world, calls []*call, culprit int, phrase string)) {
	for _, mistake := range mistakes {
		t.Run(mistake.name, func(t *testing.T) {
			for _, a := range []arrangement{{oneHost(2), false}, {oneHost(4), true}, {roundRobin(7, 3), false}} {
				w, ranks := newWorld(t, a.hosts, a.oversubscribed), len(a.hosts)
				for _, o := range withData {
					for culprit := 0; culprit < ranks && mistake.applies(o); culprit++ {
						s := scenario{operation: o, count: ranks * []int{3, 40}[(culprit+int(o))%2], root: culprit}
						calls := s.calls(a.hosts)
						mistake.change(calls[culprit], s, a.hosts, culprit)
						check(w, calls, culprit, mistake.phrase)
					}
				}
			}
		})
	}
}

func TestMismatches(t *testing.T) {
	tryMistakes(t, []mistake{
		{"operation", always, set(func(c *call) { c.operation = barrier }), "for barrier"},
		{"type", always, set(func(c *call) { c.typ = reduce.Uint32 }), reduce.Uint32.String()},
		{"op", operation.reduces, set(func(c *call) { c.op = reduce.Max }), reduce.Max.String()},
		{"root", operation.hasRoot, replay(func(s *scenario) { s.root = 1 - min(s.root, 1) }), "with root"},
		{"more", always, replay(func(s *scenario) { s.count *= 20 }), reduce.Float32.String()},
		{"none", always, replay(func(s *scenario) { s.count = 0 }), " 0 "},
		{"counts", operation.hasParts, replay(func(s *scenario) { s.uneven = true }), reduce.Float32.String()},
	}, func(w *world, calls []*call, culprit int, phrase string) {
		w.wantAgreedError(calls, ErrMismatch, phrase, fmt.Sprintf("rank %d ", culprit))
	})
}

func TestBadArguments(t *testing.T) {
	counts := func(first, second int) func(*call, scenario, []int, int) {
		return func(c *call, _ scenario, hosts []int, _ int) {
			c.srcCounts = append([]int{first, second}, make([]int, len(hosts)-2)...)
		}
	}
	notBroadcast := func(o operation) bool { return o != broadcast }
	tryMistakes(t, []mistake{
		{"type", always, set(func(c *call) { c.typ = 0 }), "unknown type"},
		{"op", operation.reduces, set(func(c *call) { c.op = 99 }), "unknown op"},
		{"negative root", operation.hasRoot, set(func(c *call) { c.root = -1 }), "root -1"},
		{"high root", operation.hasRoot, func(c *call, _ scenario, hosts []int, _ int) { c.root = len(hosts) }, "is not one of"},
		{"short dst", notBroadcast, set(func(c *call) { c.dst = c.dst[width:] }), "bytes"},
		{"short src", notBroadcast, set(func(c *call) { c.src = c.src[width:] }), "bytes"},
		{"long dst", notBroadcast, set(func(c *call) { c.dst = c.dst[:len(c.dst)+width] }), "bytes"},
		{"ragged", only(broadcast, allreduce), set(func(c *call) { c.dst, c.src = c.dst[1:], c.src[1:] }), "whole number"},
		{"few counts", operation.hasParts, set(func(c *call) { c.srcCounts = []int{1} }), "1 counts for"},
		{"negative count", operation.hasParts, counts(1, -1), "counts[1] is -1"},
		{"huge count", operation.hasParts, counts(math.MaxInt/2, 0), "counts[0]"},
		{"huge total", operation.hasParts, counts(math.MaxInt/width, 1), "counts[1]"},
	}, func(w *world, calls []*call, culprit int, phrase string) {
		w.wantAgreedError(calls, errs.ErrRange, phrase, fmt.Sprintf("rank %d:", culprit))
	})
}

func TestMismatchSaysWhatEachAskedFor(t *testing.T) {
	w := newWorld(t, oneHost(2), false)
	pair := func(a, b scenario) []*call { return []*call{a.calls(w.hosts)[0], b.calls(w.hosts)[1]} }
	w.wantAgreedError(pair(scenario{operation: allreduce, count: 4}, scenario{operation: gather, count: 6, root: 1}), ErrMismatch,
		"rank 0 asked for allreduce (sum) of 4 float32, but rank 1 for gather of 6 float32 with root 1")
	w.wantAgreedError(pair(scenario{operation: allToAll, count: 4}, scenario{operation: allToAll, count: 6}), ErrMismatch,
		"rank 1 asked for all-to-all with 3 float32 to rank 0, but rank 0 for 2 from rank 1")
	w.wantAgreedError(pair(scenario{operation: fence}, scenario{operation: barrier}), ErrMismatch, "fence (id 0, 0 bytes)", "barrier")

	calls := scenario{operation: fence}.calls(w.hosts)
	calls[1].id = 7
	w.wantAgreedError(calls, ErrMismatch, "id 0", "id 7")

	calls = scenario{operation: reduceScatter, count: 6}.calls(w.hosts)
	calls[0].srcCounts, calls[0].dst = []int{2, 4}, calls[0].dst[:2*width]
	calls[1].srcCounts, calls[1].dst = []int{4, 2}, calls[1].dst[:2*width]
	w.wantAgreedError(calls, ErrMismatch, "of 6 float32 in uneven parts")
}

func TestRefusal(t *testing.T) {
	w := newWorld(t, roundRobin(6, 2), false)
	refuse := func(culprit int, refusal error) []error {
		return w.run(func(team *Team) error {
			if team.rank == culprit {
				return team.AllgatherRecords(Expose, 1, nil, nil, refusal)
			}
			return team.AllgatherRecords(Expose, 1, nil, nil, nil)
		})
	}
	for culprit := range w.teams {
		failures := refuse(culprit, errs.New(errs.ErrLimit, "no\nroom: %w", io.ErrShortWrite))
		WantError(t, failures[culprit], io.ErrShortWrite)
		for _, err := range failures {
			WantError(t, err, errs.ErrLimit, fmt.Sprintf("rank %d: over the limit: no room", culprit))
			WantPlainText(t, err)
		}
	}
	for _, err := range refuse(3, errors.New(strings.Repeat("long ", smallSize))) {
		WantError(t, err, nil, "rank 3: long")
		if !Recoverable(fmt.Errorf("wrapped: %w", err)) || errors.Is(err, ErrMismatch) {
			t.Fatal("a refusal of no known kind should be recoverable, and of no kind")
		}
	}
}

// The fake checks that nothing is started or waited for after an error.
func TestAnErrorAtEveryWait(t *testing.T) {
	const victim = 2
	hosts := roundRobin(6, 2)
	for _, o := range withData {
		for _, count := range []int{100, 500} {
			s := scenario{operation: o, count: count, root: victim, placement: ownPart}
			healthy := newWorld(t, hosts, false)
			healthy.play(s)
			for wait := range healthy.fakes[victim].waits {
				w := newWorld(t, hosts, false)
				w.fakes[victim].failAt = wait + 1
				err := w.make(s.calls(hosts))[victim]
				WantError(t, err, errInjected)
				if Recoverable(err) {
					t.Fatal("a failed message counts as recoverable")
				}
				WantError(t, w.teams[victim].Barrier(), errInjected)
			}
		}
	}
}

func TestShortMessages(t *testing.T) {
	for _, c := range []struct {
		name              string
		count, rank, wait int
	}{
		{"header", 0, 0, 1}, {"full header", notCompact, 0, 1}, {"payload on the way up", 4, 0, 1}, {"payload on the way down", 4, 1, 2}, {"data", 50, 1, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, oneHost(2), true)
			w.fakes[c.rank].shortenAt = c.wait
			WantError(t, w.make(scenario{operation: broadcast, count: c.count}.calls(w.hosts))[c.rank], errs.ErrProtocol, "were due")
		})
	}
}
