package weights_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/weights"
)

func briefly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(Context(t), Pause)
	t.Cleanup(cancel)
	return ctx
}

func TestRowsOfTwoRanksBecomeColumnsOfThreeAndTheTrainerSendsOneCopy(t *testing.T) {
	tr := newTrainer(t, 2)
	var servers []*server
	for i := range 9 {
		servers = append(servers, newServer(t, fmt.Sprint(i), cut{1, i % 3, 3}, tr.Discovery))
	}
	for step := range int64(2) {
		model := content(byte(step))
		var updates []<-chan error
		for _, s := range servers {
			updates = append(updates, s.begin())
		}
		tr.publish(step, model)
		report := tr.wait(9)
		tr.takeBack()
		wantReport(t, report, "[0 1 2 3 4 5 6 7 8] [] []")
		want(t, "the publisher's bytes", report.PublisherBytes, modelSize)
		for i, s := range servers {
			Check(t, Await(t, updates[i], "an update"))
			s.holds(step, model)
		}
	}
}

func TestTheApplicationKeepsItsNotificationsAndEvents(t *testing.T) {
	tr := newTrainer(t, 1)
	s := newServer(t, "server", whole, tr.Discovery)
	Check(t, s.agent.Peers()[0].Notify(Context(t), []byte("mine")))
	tr.publish(1, content(1))
	s.update(1, content(1))
	tr.wait(1)
	want(t, "the notification", string(Must(tr.agents[0].NextNotification(Cancelled())).Data), "mine")
	for _, agent := range []*ferry.Agent{tr.agents[0], s.agent} {
		WantError(t, ErrOf(agent.NextNotification(Cancelled())), context.Canceled)
		want(t, "the event", Must(agent.NextEvent(Cancelled())).Kind, ferry.PeerJoined)
		WantError(t, ErrOf(agent.NextEvent(Cancelled())), context.Canceled)
	}
}

func TestAMismatchNamesTheTensorToBothSidesBeforeAByteMoves(t *testing.T) {
	for name, spoil := range map[string]func(*weights.Shard){
		"name":  func(s *weights.Shard) { s.Name = "b.weight" },
		"dtype": func(s *weights.Shard) { s.DType = "int8" },
		"tie":   func(s *weights.Shard) { s.Offset = 0 },
		"shape": func(s *weights.Shard) { s.Shape = []int64{rows, columns + 1} },
	} {
		t.Run(name, func(t *testing.T) {
			tr, agent, bytes := newTrainer(t, 1), newAgent(t, "server"), make([]byte, modelSize)
			model := whole.in(Must(agent.Register(bytes)))
			spoil(&model.Shards[1])
			s := Closing(t, Must(weights.NewSubscriber(agent, "policy", model, weights.SubscriberConfig{Discovery: tr.Discovery})))
			tr.publish(1, content(1))
			err := ErrOf(s.Update(Context(t)))
			WantError(t, err, nil, `"b`)
			want(t, "torn", errors.Is(err, weights.ErrTorn), false)
			WantBytes(t, bytes, make([]byte, modelSize))
			report := tr.wait(1)
			wantReport(t, report, "[] [] [server]")
			WantError(t, report.Failed[0].Err, nil, `"b`)
		})
	}
}

func TestAnUpdateInPlaceThatFailsIsTornAndARetryFetchesOnlyTheRest(t *testing.T) {
	tr := newTrainer(t, 1)
	s, valve := newHeldServer(t, "server", tr.Discovery, false)
	newServer(t, "idle", whole, tr.Discovery) // with a replica to relay to, batches are small
	tr.publish(1, content(1))
	s.update(1, content(1))

	tr.publish(2, content(2))
	valve.shut()
	update := s.begin()
	valve.awaitHeld(t)
	tr.takeBack()
	valve.open()
	err := Await(t, update, "the update")
	WantError(t, err, weights.ErrTorn)
	WantError(t, err, ferry.ErrRevoked)
	_, ok := s.Step()
	want(t, "has a step", ok, false)
	WantError(t, ErrOf(s.Update(briefly(t))), weights.ErrTorn, "deadline")

	tr.publish(3, content(2))
	if result := s.update(3, content(2)); result.Bytes != modelSize {
		t.Fatalf("the two tries fetched %d bytes, want %d", result.Bytes, modelSize)
	}
}

func TestWithASpareTheTensorsHoldTheOldVersionOrTheNew(t *testing.T) {
	tr := newTrainer(t, 1)
	s, valve := newHeldServer(t, "server", tr.Discovery, true)
	newServer(t, "idle", whole, tr.Discovery)
	tr.publish(1, content(1))
	s.update(1, content(1))

	tr.publish(2, content(2))
	valve.shut()
	update := s.begin()
	valve.awaitHeld(t)
	s.holds(1, content(1))
	tr.takeBack()
	valve.open()
	err := Await(t, update, "the update")
	WantError(t, err, ferry.ErrRevoked)
	want(t, "torn", errors.Is(err, weights.ErrTorn), false)
	s.holds(1, content(1))

	tr.publish(3, content(3))
	want(t, "the next step", Must(s.Next(Context(t))), 3)
	s.holds(1, content(1))
	tr.die()
	s.update(3, content(3))
}

func TestNextWithNoSpareOnlyWaits(t *testing.T) {
	tr := newTrainer(t, 1)
	s := newServer(t, "server", whole, tr.Discovery)
	WantError(t, ErrOf(s.Next(briefly(t))), context.DeadlineExceeded)
	tr.publish(4, content(4))
	want(t, "the next step", Must(s.Next(Context(t))), 4)
	WantBytes(t, s.bytes, make([]byte, modelSize))
	s.update(4, content(4))
}

func TestUpdateToWaitsForItsStep(t *testing.T) {
	tr := newTrainer(t, 1)
	s := newServer(t, "server", whole, tr.Discovery)
	tr.publish(1, content(1))
	WantError(t, ErrOf(s.UpdateTo(briefly(t), 2)), context.DeadlineExceeded)
	tr.publish(3, content(3))
	want(t, "the step", Must(s.UpdateTo(Context(t), 2)).Step, 3)
	want(t, "the result for a step that is held", Must(s.UpdateTo(Cancelled(), 3)), weights.Result{Step: 3})
	WantError(t, ErrOf(s.Update(briefly(t))), context.DeadlineExceeded)
	s.holds(3, content(3))
}

func TestWaitSaysWhatItIsWaitingFor(t *testing.T) {
	tr := newTrainer(t, 2)
	says := func(v *weights.Version, subscribers int, text string) {
		t.Helper()
		Eventually(t, text, func() bool {
			err := ErrOf(v.Wait(Cancelled(), subscribers))
			return errors.Is(err, context.Canceled) && strings.Contains(err.Error(), text)
		})
	}
	first := Must(tr.publishers[0].Publish(Context(t), 1))
	says(first, 0, "such as [1]")
	second := Must(tr.publishers[1].Publish(Context(t), 1))
	says(second, 1, "0 of 1 subscribers")
	newServer(t, "slow", whole, tr.Discovery)
	says(second, 1, `["slow"] are pending`)
	Check(t, second.Close())
	WantError(t, ErrOf(first.Wait(Context(t), 1)), ferry.ErrRevoked, "rank 1")
	WantError(t, ErrOf(second.Wait(Context(t), 1)), ferry.ErrClosed)
}

func TestARanksWaitSucceedsAfterRank0HasFinishedAndClosed(t *testing.T) {
	tr := newTrainer(t, 2)
	s := newServer(t, "server", whole, tr.Discovery)
	tr.publish(1, content(1))
	s.update(1, content(1))
	Must(tr.versions[0].Wait(Context(t), 1))
	newServer(t, "late", whole, tr.Discovery)
	Check(t, tr.publishers[0].Close())
	Eventually(t, "rank 1 to hear", func() bool { return ErrOf(tr.versions[1].Wait(Cancelled(), 1)) == nil })
	wantReport(t, Must(tr.versions[1].Wait(Context(t), 1)), "[server] [] []")
}

func TestALostRankFailsTheOthersWait(t *testing.T) {
	for lost := range 2 {
		tr := newTrainer(t, 2)
		tr.publish(1, content(1))
		tr.wait(0)
		Check(t, tr.agents[lost].Close())
		WantError(t, ErrOf(tr.versions[1-lost].Wait(Context(t), 1)), ferry.ErrPeerLost, fmt.Sprint("rank ", lost))
	}
}

func TestRanksThatHoldNothingTakePart(t *testing.T) {
	agent := newAgent(t, "rank 0")
	cfg := weights.PublisherConfig{Ranks: 2}
	empty := Closing(t, Must(weights.NewPublisher(agent, "policy", weights.Model{}, cfg)))
	cfg.Discovery, cfg.Rank = at(agent), 1
	other := newAgent(t, "rank 1")
	full := Closing(t, Must(weights.NewPublisher(other, "policy", whole.in(Must(other.Register(content(1)))), cfg)))
	version := Must(empty.Publish(Context(t), 1))
	Must(full.Publish(Context(t), 1))
	newServer(t, "full", whole, cfg.Discovery).update(1, content(1))
	for _, name := range []string{"empty", "relayed"} {
		agent := newAgent(t, name)
		s := Closing(t, Must(weights.NewSubscriber(agent, "policy", weights.Model{}, weights.SubscriberConfig{Discovery: cfg.Discovery, Spare: agent.Alloc})))
		want(t, "the result", Must(s.Update(Context(t))), weights.Result{Step: 1})
	}
	wantReport(t, Must(version.Wait(Context(t), 3)), "[empty full relayed] [] []")
}

func TestABufferThatIsClosedFailsItsOwnSide(t *testing.T) {
	agent, other := newAgent(t, "trainer"), newAgent(t, "server")
	source, target := Must(agent.Alloc(modelSize)), Must(other.Alloc(modelSize))
	p := Closing(t, Must(weights.NewPublisher(agent, "policy", whole.in(source), weights.PublisherConfig{})))
	s := Closing(t, Must(weights.NewSubscriber(other, "policy", whole.in(target), weights.SubscriberConfig{Discovery: at(agent)})))
	version := Must(p.Publish(Context(t), 1))
	Check(t, target.Close())
	WantError(t, ErrOf(s.Update(Context(t))), ferry.ErrClosed)
	wantReport(t, Must(version.Wait(Context(t), 1)), "[] [] [server]")
	Check(t, errors.Join(version.Close(), source.Close()))
	WantError(t, ErrOf(p.Publish(Context(t), 2)), ferry.ErrClosed)
}

func TestMisuseIsRefused(t *testing.T) {
	tr := newTrainer(t, 1)
	p, agent := tr.publishers[0], newAgent(t, "other")
	model := whole.in(Must(agent.Alloc(modelSize)))
	WantError(t, ErrOf(p.Publish(Context(t), -1)), ferry.ErrRange, "at least 0")
	tr.publish(5, content(5))
	WantError(t, ErrOf(p.Publish(Context(t), 6)), ferry.ErrActive, "step 5")
	tr.takeBack()
	WantError(t, ErrOf(p.Publish(Context(t), 5)), ferry.ErrRange, "at least 6")

	WantError(t, ErrOf(weights.NewPublisher(agent, "", model, weights.PublisherConfig{})), ferry.ErrRange, "name")
	WantError(t, ErrOf(weights.NewPublisher(agent, "policy", model, weights.PublisherConfig{Rank: 1})), ferry.ErrRange, "rank 1 of 1")
	WantError(t, ErrOf(weights.NewPublisher(agent, "policy", whole.in(nil), weights.PublisherConfig{})), ferry.ErrRange, "nil")
	WantError(t, ErrOf(weights.NewSubscriber(tr.agents[0], "policy", weights.Model{}, weights.SubscriberConfig{})), ferry.ErrExists)
	small := weights.SubscriberConfig{Spare: func(size int64) (*ferry.Region, error) { return agent.Alloc(size - 1) }}
	WantError(t, ErrOf(weights.NewSubscriber(agent, "policy", model, small)), ferry.ErrRange, "spare")

	stray := Closing(t, Must(weights.NewPublisher(agent, "policy", model, weights.PublisherConfig{Discovery: tr.Discovery, Rank: 1, Ranks: 2})))
	WantError(t, ErrOf(Must(stray.Publish(Context(t), 6)).Wait(Context(t), 0)), ferry.ErrRange, "counts 2 ranks")
	Check(t, p.Close())
	WantError(t, ErrOf(p.Publish(Context(t), 7)), ferry.ErrClosed)
}

func TestClosingTheSubscriberOrItsAgentEndsAnUpdate(t *testing.T) {
	for _, closeAgent := range []bool{false, true} {
		s := newServer(t, "server", whole, weights.Discovery{})
		update := s.begin()
		Eventually(t, "the update to begin", func() bool { return GoroutinesIn("weights.(*fetch).run") > 0 })
		WantError(t, ErrOf(s.Next(Context(t))), ferry.ErrActive)
		if closeAgent {
			Check(t, s.agent.Close())
		} else {
			Check(t, s.Close())
		}
		WantError(t, Await(t, update, "the update"), ferry.ErrClosed)
	}
}
