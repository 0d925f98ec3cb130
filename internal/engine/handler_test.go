package engine

import (
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

func TestAWakeUpThatComesWhileAHandlerHasTheLaneIsNotLost(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		receiver := newAgentWithTimeout(t, time.Hour, over) // so that no heartbeat wakes the lane
		sender := Must(newAgentWithTimeout(t, time.Hour, over).Connect(Context(t), receiver.Ticket()))
		Check(t, sender.Notify(Context(t), ApplicationChannel, nil))
		time.Sleep(Pause)
		e := &Endpoint{receiver.Peers()[0].currentLink().first}
		Eventually(t, "the lane", e.TryAcquire)
		r := Must(sender.StartNotify(Context(t), ApplicationChannel, nil))
		Eventually(t, "the wake-up", func() bool { return e.lane.state.Load()&pending != 0 })
		e.Release()
		Check(t, r.Wait())
	})
}
