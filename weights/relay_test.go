package weights_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/weights"
)

// awaitHalf returns once a subscriber has the first matrix of a model.
func (v *valve) awaitHalf(t testing.TB, model []byte) {
	t.Helper()
	Eventually(t, "the first half to be relayed", func() bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		return string(v.bytes[:matrixSize]) == string(model[:matrixSize])
	})
}

func TestChunksArePassedOnAsTheyLand(t *testing.T) {
	tr := newTrainer(t, 1)
	first, held := newHeldServer(t, "first", tr.Discovery, false)
	second, seen := newHeldServer(t, "second", tr.Discovery, false)
	tr.publish(1, content(1))
	held.shut()
	updates := []<-chan error{first.begin()}
	held.awaitHeld(t)
	updates = append(updates, second.begin())
	seen.awaitHalf(t, content(1))
	held.open()
	for _, update := range updates {
		Check(t, Await(t, update, "an update"))
	}
	second.holds(1, content(1))
	want(t, "the publisher's bytes", tr.wait(2).PublisherBytes, modelSize)
}

// The relay may have rejoined the chain behind the watcher, and then each would wait for the other.
func TestARelayThatIsFillingRefusesAWatchFromAnEarlierTurn(t *testing.T) {
	tr := newTrainer(t, 1)
	first, held := newHeldServer(t, "first", tr.Discovery, false)
	second := newServer(t, "second", whole, tr.Discovery)
	tr.publish(1, content(1))
	held.shut()
	first.begin()
	held.awaitHeld(t)
	Check(t, weights.Watch(Context(t), second.Subscriber, first.Subscriber, 0))
	WantError(t, weights.Watch(Context(t), second.Subscriber, first.Subscriber, 1), ferry.ErrRevoked)
}

func impatient(cfg *ferry.Config) { cfg.PeerTimeout = 3 * time.Second }

const trainerVariable = "FERRY_TEST_TRAINER"

// A relay in another process stops half-way through a version, with one subscriber before it and two after.
func TestARelayThatDiesOrFreezesIsPassedOverAndNamed(t *testing.T) {
	if address := os.Getenv(trainerVariable); address != "" {
		s, valve := newHeldServer(t, "doomed", weights.Discovery{Seeds: []string{address}}, false, impatient)
		valve.shut()
		update := s.begin()
		valve.awaitHeld(t)
		fmt.Println("held")
		t.Fatal(Await(t, update, "the parent to end this process"))
	}
	pattern := PatternOf(t)
	t.Parallel()
	var cases sync.WaitGroup // they mostly wait, so they need not keep to -parallel
	defer cases.Wait()
	run := func(name string, test func(*testing.T)) { cases.Go(func() { t.Run(name, test) }) }
	for name, stop := range map[string]func(*fault.Process) error{"killed": (*fault.Process).Kill, "frozen": (*fault.Process).Freeze} {
		run(name, func(t *testing.T) {
			tr, model := newTrainer(t, 1, impatient), content(1)
			tr.publish(1, model)
			newServer(t, "before", whole, tr.Discovery, impatient).update(1, model)

			command := exec.Command(os.Args[0], "-test.run", pattern)
			command.Env = append(os.Environ(), trainerVariable+"="+tr.agents[0].Addr())
			output := bufio.NewReader(Must(command.StdoutPipe()))
			doomed := Must(fault.Start(command))
			t.Cleanup(func() { _ = doomed.Kill() })
			want(t, "the child's line", Must(output.ReadString('\n')), "held\n")

			var after []*server
			var updates []<-chan error
			for i := range 2 {
				s, valve := newHeldServer(t, fmt.Sprint("after-", i), tr.Discovery, false, impatient)
				after, updates = append(after, s), append(updates, s.begin())
				valve.awaitHalf(t, model)
			}
			WantPending(t, updates[0], "an update from a relay that has half")
			Check(t, stop(doomed))
			report := tr.wait(4)
			wantReport(t, report, "[after-0 after-1 before] [] [doomed]")
			WantError(t, report.Failed[0].Err, ferry.ErrPeerLost)
			want(t, "the publisher's bytes", report.PublisherBytes, modelSize)
			for i, s := range after {
				Check(t, Await(t, updates[i], "an update"))
				s.holds(1, model)
			}
		})
	}
}

// Only the second is impatient, so the tracker does not lose the relay.
func TestASilentRelayIsPassedOverWithNoWordFromTheTracker(t *testing.T) {
	t.Parallel()
	tr := newTrainer(t, 1)
	forward := Must(fault.NewProxy(""))
	t.Cleanup(forward.Close)
	first, held := newHeldServer(t, "first", tr.Discovery, false, func(cfg *ferry.Config) { cfg.Advertise = []string{forward.Addr()} })
	forward.SetTarget(first.agent.Addr())
	second, seen := newHeldServer(t, "second", tr.Discovery, false, impatient)
	tr.publish(1, content(1))
	held.shut()
	first.begin()
	held.awaitHeld(t)
	var result weights.Result
	update := Begin(func() (err error) {
		result, err = second.Update(Context(t))
		return err
	})
	seen.awaitHalf(t, content(1))
	forward.StallAfter(0)
	Check(t, Await(t, update, "the update"))
	second.holds(1, content(1))
	WantError(t, result.Fallback, ferry.ErrPeerLost, `"first"`)
}

func TestInvalidateEndsAReadOfTheTensors(t *testing.T) {
	tr := newTrainer(t, 1)
	first := newServer(t, "first", whole, tr.Discovery)
	second, held := newHeldServer(t, "second", tr.Discovery, false)
	tr.publish(1, content(1))
	first.update(1, content(1))
	held.shut()
	update := second.begin()
	held.awaitHeld(t)
	tr.die() // so that no tracker moves the second to another source
	first.Invalidate()
	clear(first.bytes)
	held.open()
	WantError(t, Await(t, update, "the update"), weights.ErrTorn)
}

func TestTheSecondOfAChainGoesOnFromThePublisherWhenTheFirstGivesUp(t *testing.T) {
	tr := newTrainer(t, 2)
	first, held := newHeldServer(t, "first", tr.Discovery, false)
	second, seen := newHeldServer(t, "second", tr.Discovery, false)
	tr.publish(1, content(1))
	held.shut()
	ctx, cancel := context.WithCancel(Context(t))
	defer cancel()
	cancelled := Begin(func() error { return ErrOf(first.Update(ctx)) })
	held.awaitHeld(t)
	update := second.begin()
	seen.awaitHalf(t, content(1))
	cancel()
	held.open()
	WantError(t, Await(t, cancelled, "the first's update"), weights.ErrTorn)
	Check(t, Await(t, update, "the second's update"))
	second.holds(1, content(1))
	first.update(1, content(1))
	wantReport(t, tr.wait(2), "[first second] [] []")
}

func TestAWholeChainIsToldThatItIsTornWhenTheTrainerTakesItsMemoryBackOrDies(t *testing.T) {
	for _, end := range []func(*trainer){(*trainer).takeBack, (*trainer).die} {
		tr := newTrainer(t, 1)
		first, held := newHeldServer(t, "first", tr.Discovery, false)
		second, seen := newHeldServer(t, "second", tr.Discovery, false)
		tr.publish(1, content(1))
		held.shut()
		updates := []<-chan error{first.begin()}
		held.awaitHeld(t)
		updates = append(updates, second.begin())
		seen.awaitHalf(t, content(1))
		end(tr)
		held.open()
		for _, update := range updates {
			WantError(t, Await(t, update, "an update"), weights.ErrTorn)
		}
	}
}

func TestARelayThatCannotBeReachedIsAFallback(t *testing.T) {
	tr := newTrainer(t, 1)
	nowhere := FreeAddress(t).String()
	hidden := newServer(t, "hidden", whole, tr.Discovery, func(cfg *ferry.Config) { cfg.Advertise = []string{nowhere} })
	silent := newServer(t, "silent", whole, tr.Discovery, func(cfg *ferry.Config) { cfg.Listen = "none" })
	last := newServer(t, "last", whole, tr.Discovery)
	tr.publish(1, content(1))
	hidden.update(1, content(1))
	for _, s := range []*server{silent, last} {
		result := s.update(1, content(1))
		WantError(t, result.Fallback, ferry.ErrPeerLost, "relay cannot be reached")
		want(t, "the bytes from the publisher", result.PublisherBytes, modelSize)
	}
}

func TestAServerThatIsLostBetweenVersionsIsNamedOnce(t *testing.T) {
	tr := newTrainer(t, 1)
	dies, leaves := newServer(t, "dies", whole, tr.Discovery), newServer(t, "leaves", whole, tr.Discovery)
	quits := newServer(t, "quits", whole, tr.Discovery)
	tr.publish(1, content(1))
	dies.update(1, content(1))
	leaves.update(1, content(1))
	Check(t, quits.Close())
	report := tr.wait(3)
	wantReport(t, report, "[dies leaves] [] [quits]")
	WantError(t, report.Failed[0].Err, ferry.ErrClosed)
	Check(t, dies.agent.Close())
	Check(t, leaves.Close())
	Eventually(t, "the tracker to drop them", func() bool { return weights.Followers(tr.publishers[0]) == 0 })
	wantReport(t, tr.wait(3), "[dies leaves] [] [quits]")
	tr.publish(2, content(2))
	wantReport(t, tr.wait(0), "[] [] [dies]")
	tr.publish(3, content(3))
	wantReport(t, tr.wait(0), "[] [] []")
}

func TestLateServersCatchUpFromTheirPeers(t *testing.T) {
	for name, end := range map[string]func(*trainer){"closed": (*trainer).takeBack, "gone": (*trainer).die} {
		t.Run(name, func(t *testing.T) {
			tr, model := newTrainer(t, 1), content(1)
			left, right := newServer(t, "left", cut{1, 0, 2}, tr.Discovery), newServer(t, "right", cut{1, 1, 2}, tr.Discovery)
			idle := newServer(t, "idle", cut{1, 1, 2}, tr.Discovery)
			tr.publish(1, model)
			left.update(1, model)
			right.update(1, model)
			Eventually(t, "the offer", func() bool { return Must(idle.Next(Context(t))) == 1 })
			end(tr)

			idle.update(1, model)
			otherRank := newServer(t, "other rank", cut{1, 1, 2}, at(left.agent))
			otherRank.update(1, model)
			newServer(t, "other sharding", cut{0, 1, 3}, at(otherRank.agent)).update(1, model)
			tensors := Must(weights.Describe(Context(t), newAgent(t, "curious"), "policy", at(otherRank.agent)))
			want(t, "the tensors", fmt.Sprint(tensors), "[{a U8 [1024 1024]} {b U8 [1024 1024]}]")
		})
	}
}

func TestWhenTheTrainerDiesHalfWayTheTornReturnToTheVersionThatASpareHasKept(t *testing.T) {
	tr := newTrainer(t, 1)
	safe, held := newHeldServer(t, "safe", tr.Discovery, true)
	torn, seen := newHeldServer(t, "torn", tr.Discovery, false)
	tr.publish(1, content(1))
	safe.update(1, content(1))
	torn.update(1, content(1))
	tr.publish(2, content(2))
	held.shut()
	first := safe.begin()
	held.awaitHeld(t)
	second := torn.begin()
	seen.awaitHalf(t, content(2))
	tr.die()
	held.open()
	WantError(t, Await(t, first, "the update with a spare"), ferry.ErrPeerLost)
	WantError(t, Await(t, second, "the update in place"), weights.ErrTorn)
	torn.update(1, content(1))
	WantError(t, ErrOf(safe.Update(briefly(t))), context.DeadlineExceeded)
}

func TestALateServerSaysThatItsShardsAreNotAmongItsPeers(t *testing.T) {
	tr := newTrainer(t, 1)
	left := newServer(t, "left", cut{1, 0, 2}, tr.Discovery)
	tr.publish(1, content(1))
	left.update(1, content(1))
	tr.die()
	late := newServer(t, "late", whole, at(left.agent))
	Eventually(t, "the cause", func() bool { return strings.Contains(ErrOf(late.Update(briefly(t))).Error(), "cannot supply") })
}
